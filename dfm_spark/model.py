"""DFM as a model: its fit, its update and its tables. docs/dfm.md has the formulas and their letters."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from dfm_spark.codes_table import codes_table
from dfm_spark.kernels.factors import Parameters
from dfm_spark.scorer import USER_VECTORS, DfmScorer, build_scorer
from dfm_spark.stored_factors import OBJECTIVE_NUMBERS, load_machine, parameters_of
from dfm_spark.training.queries import cache_queries, cache_sessions, feature_space, features_and_rating_range
from dfm_spark.training.selection import has_full_sample
from dfm_spark.training.summary import summarize
from dfm_spark.training.train import train
from dfm_spark.updating import TrainingTotals, update_items
from dfm_spark.warm_start import factor_table, renumbered_factors, values_of
from recs_core import limits
from recs_core.config.settings import Settings
from recs_core.config.sources import Source
from recs_core.dataset.dataset import Dataset
from recs_core.dataset.increment import Increment
from recs_core.dataset.packing import BLOCK_ROWS, SMALL_BLOCK_ROWS
from recs_core.errors import InputError, suggestion
from recs_core.model import Model, ModelTables, StoredModel
from recs_core.numerics.arrow import as_lists, as_matrix, as_vector, csr_lists
from recs_core.numerics.events import as_trend
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.runs.warm_start import PreviousRun

_QUERY_GRAMS = "model/query_grams"


@dataclass(frozen=True, kw_only=True)
class Dfm(Model):
    """A factorization machine with bit codes, and the real-valued machine that they were made from."""

    name = "dfm"
    title = "DFM"
    uses_ranker = True

    scorer: DfmScorer
    codes: Parameters
    real: Parameters
    training_report: dict[str, Any]
    # An update reads these two, which a loaded model lacks.
    recent_users: np.ndarray | None = None  # The trend before it is scaled.
    training_totals: TrainingTotals | None = None

    @classmethod
    def fit(cls, data: Dataset, previous: PreviousRun | None = None) -> Self:
        """Train the real-valued model and the codes on the dataset, perhaps warm from a `previous` run.

        Each user of the result has their latest items and their factor in both models, as `Users.vectors`.
        """
        settings = data.settings.dfm
        limits.FACTORS.check(len(data.catalogue) * settings.bits, "items × dfm.bits")
        with data.timer.step("queries") as step:
            # `space` numbers the shared features.
            space, rating_range = features_and_rating_range(data)
            queries = cache_queries(data, space, rating_range)
            sessions = cache_sessions(data)
            # x, as items × shared features.
            item_features = space.item_profiles.take(data.catalogue.profiles)
            summary = summarize(queries, item_features, settings.objective == "ranking", data.settings.seed)
            step.sizes(queries=summary.query_count, entries=summary.entry_count, shared_features=len(space))

        trained = train(data, queries, space, summary, previous if settings.warm_start else None)

        with data.timer.step("gather users", quiet=True):
            queries.uncache()
            # Keep what the driver holds of each model. The users' factors stay in their blocks.
            codes = Parameters(trained.codes.objective, trained.codes.factors)
            real = Parameters(trained.real.objective, trained.real.factors)
            user_parts = data.users.zip(sessions, trained.codes.user_factors, trained.real.user_factors)
            return cls(
                scorer=build_scorer(
                    settings, data.catalogue.profiles, space, rating_range, codes, real, data.backend.stack
                ),
                catalogue=data.catalogue,
                users=user_parts.map(lambda parts: _with_vectors(*parts)),
                trend=data.trend(settings.trend_half_life_days),
                started_warm=trained.started_warm,
                codes=codes,
                real=real,
                training_report=trained.report,
                recent_users=data.recent_users(settings.trend_half_life_days),
                training_totals=TrainingTotals(
                    entry_counts=summary.item_entry_counts,
                    code_gram=trained.codes.user_totals.query_gram,
                    real_gram=trained.real.user_totals.query_gram,
                ),
            )

    def choices(self) -> dict[str, Any]:
        """Return the objective's coefficients, unless a larger log would choose on a larger sample."""
        report = self.training_report
        return report["choice"] if has_full_sample(report["chosen_on"]) else {}

    @classmethod
    def why_not_updated(cls, settings: Settings) -> str | None:
        """Object to a model of ratings, whose loss an update's step for items does not cover."""
        return 'dfm.objective is "rating"' if settings.dfm.objective == "rating" else None

    @classmethod
    def update(cls, previous: PreviousRun, item_table: pa.Table, increment: Increment) -> Self:
        """Update the trend, and the factors of the new and growing items in both models."""
        data = increment.data
        settings = data.settings.dfm
        manifest = previous.run.manifest
        with data.timer.step("update the items") as step:
            factors = previous.run.read("model/factors")
            contexts = {name: values_of(factors, f"context.{name}") for name in manifest["contexts"]}
            space = feature_space(data, contexts)
            real_factors, code_factors = renumbered_factors(
                factors, manifest, data.catalogue.ids, space, data.backend.stack
            )
            codes, real = parameters_of(manifest, code_factors, real_factors)

            grams = previous.run.read(_QUERY_GRAMS)
            totals = TrainingTotals(
                entry_counts=increment.from_earlier.translate_rows(as_vector(item_table["entries"])),
                code_gram=as_matrix(grams["code"]),
                real_gram=as_matrix(grams["real"]),
            )
            updated = update_items(codes, real, totals, space, increment)
            recent_users = increment.updated_trend_counts(
                as_vector(item_table["recent_users"]), settings.trend_half_life_days
            )
            step.sizes(moved=updated.moved_count)
        return cls(
            scorer=build_scorer(
                settings,
                data.catalogue.profiles,
                space,
                (0, 0),
                updated.codes,
                updated.real,
                data.backend.stack,
            ),
            catalogue=data.catalogue,
            users=data.users,
            trend=as_trend(recent_users),
            codes=updated.codes,
            real=updated.real,
            # A later warm start keeps the settings that were chosen.
            training_report={"choice": manifest["choice"], "chosen_on": manifest["chosen_on"], "rounds": []},
            recent_users=recent_users,
            training_totals=updated.totals,
        )

    def save(self, loadable: bool) -> ModelTables:
        """Return the tables to store, and the names of the `Users.vectors` to store with each user.

        Every run keeps what `Codes` and a warm start read, which includes the users' sessions. Only a
        `loadable` run also keeps the users' factors as vectors.
        """
        space = self.scorer.space
        tables = {
            "codes": self.codes_table(),
            "model/factors": factor_table(self.real.factors, self.codes.factors, self.catalogue.ids, space),
            "model/user_profiles": _profile_table(space.user_profiles),
            "model/item_profiles": _profile_table(space.item_profiles),
        }
        return ModelTables(tables, item_columns={}, user_columns=USER_VECTORS if loadable else ["session"])

    def save_for_update(self) -> ModelTables:
        """Return the queries' Gram matrices, and each item's counts of entries and of recent users."""
        totals = self.training_totals
        assert totals is not None
        assert self.recent_users is not None
        grams = pa.table({"code": as_lists(totals.code_gram), "real": as_lists(totals.real_gram)})
        item_columns = {"entries": totals.entry_counts, "recent_users": self.recent_users}
        return ModelTables({_QUERY_GRAMS: grams}, item_columns)

    @classmethod
    def load(cls, stored: StoredModel) -> Self:
        """Rebuild the codes, the real-valued model and their scorer from a loadable run."""
        scorer, codes, real = load_machine(stored, stored.users.backend.stack)
        return cls(
            scorer=scorer,
            catalogue=stored.catalogue,
            users=stored.users,
            trend=stored.trend,
            codes=codes,
            real=real,
            training_report={},
        )

    def manifest(self) -> dict[str, Any]:
        """Return DFM's part of the run's manifest: the numbers that scoring needs, and training's figures.

        "fields" names the columns of the shared features. "ratings" is the lowest and the highest rating, or
        None for a model that ranks.
        """
        objective = self.codes.objective
        return {
            "intercept": self.codes.factors.intercept,
            **{name: getattr(objective, name) for name in OBJECTIVE_NUMBERS},
            "real_intercept": self.real.factors.intercept,
            "ridge": self.real.objective.ridge,
            "fields": list(self.scorer.space.fields),
            "contexts": self.scorer.space.contexts,
            "ratings": None if objective.ranking else list(self.scorer.rating_range),
            **self.training_report,
        }

    def codes_table(self) -> DataFrame:
        """Return field, value, weight and code for each user, item and shared feature that training met."""
        return codes_table(self.users, self.catalogue.ids, self.scorer.space, self.codes.factors)

    @property
    def contexts(self) -> dict[str, pa.Array]:
        """The values that training met in each context column, such as {"device": ["desk", "phone"]}."""
        space = self.scorer.space
        return {name: space.context_values(name) for name in space.contexts}

    @property
    def default_context(self) -> dict[str, str | None]:
        """Each context's value in a list that no request asks for: that in `dfm.context`, or else None."""
        return self.scorer.settings.default_context(self.scorer.space.contexts)

    @classmethod
    def check(cls, settings: Settings) -> None:
        """Raise an `InputError`, before any work, if `[dfm]` needs a column that `[events]` does not name."""
        dfm = settings.dfm
        events = settings.events
        if dfm.objective == "rating" and not events.weight:
            raise InputError(
                "dfm.objective = 'rating' needs events.weight, the column that holds the ratings."
            )
        if dfm.session and not events.time:
            raise InputError("dfm.session needs events.time, to tell which items came before an event.")
        if (dfm.context or dfm.requests) and not events.context:
            raise InputError("dfm.context and dfm.requests need events.context, the contexts to learn from.")
        for name in dfm.context:
            if name not in events.named_contexts:
                raise InputError(
                    f"dfm.context.{name} is not in events.context. {suggestion(name, events.named_contexts)}"
                )

    @classmethod
    def why_not_ranked(cls, settings: Settings) -> str | None:
        """Return the reason why the ranker must not replace this model's scores, or None if it may."""
        return "the scores are predicted ratings" if settings.dfm.objective == "rating" else None

    @classmethod
    def requests_source(cls, settings: Settings) -> tuple[str, Source] | None:
        """Return the setting's key and the table of (user, context) rows that ask for lists, if any."""
        return ("dfm.requests", settings.dfm.requests) if settings.dfm.requests else None

    @classmethod
    def block_rows(cls, settings: Settings) -> int:
        """Return how many events a block of users may hold, for training to fit in a worker's memory.

        With sessions or contexts, each event may be a query with a tower of its own, so blocks are smaller.
        """
        return SMALL_BLOCK_ROWS if settings.dfm.session or settings.events.context else BLOCK_ROWS


def _with_vectors(users: Users, session: np.ndarray, code: np.ndarray, real: np.ndarray) -> Users:
    """Attach each user's latest items, and the user's factor in the codes and in the real-valued model."""
    return replace(users, vectors={"session": session, "code": code, "real": real})


def _profile_table(profiles: Csr) -> pa.Table:
    """Make a row for each profile, with the indices of its shared features and their values x."""
    features, values = csr_lists(profiles)
    return pa.table({"features": features, "x": values})
