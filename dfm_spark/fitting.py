"""From a dataset to trained codes."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from dfm_spark.kernels.features import FeatureSpace, feature_space
from dfm_spark.kernels.queries import latest_items, queries_of
from dfm_spark.machine import Parameters, UserBlock
from dfm_spark.schedule import real_start, rounds_on_codes, survey, take_signs
from dfm_spark.scorer import USER_VECTORS
from dfm_spark.selection import choose, objective_of
from dfm_spark.settings import DfmSettings
from dfm_spark.stored import assembled
from dfm_spark.warm_start import earlier_start
from recs_core import limits
from recs_core.console import log
from recs_core.data import Dataset
from recs_core.engine import Blocks
from recs_core.errors import InputError, choices
from recs_core.kernels import EventBlock, Users, sorted_unique
from recs_core.model import Fitted
from recs_core.store.warm_start import PreviousRun

_REAL_ROUNDS, _WARM_ROUNDS = 6, 2
_STALLED = 3e-3  # Of the loss.


def fit(data: Dataset, dfm: DfmSettings, previous: PreviousRun | None) -> Fitted:
    step, seed = data.steps.step, data.settings.seed
    limits.FACTORS.check(len(data.catalogue) * dfm.bits, "items × dfm.bits")
    with step("queries") as report:
        space, ratings = _features_and_ratings(data, dfm)
        queries, sessions = _queries_and_sessions(data, dfm, space, ratings)
        item_features = space.item_profiles.take(data.catalogue.profiles)
        layout = survey(queries, item_features, dfm.objective == "ranking", seed)
        report.sizes(queries=layout.queries, entries=layout.entries, shared_features=len(space))
    with step("choose settings") as report:
        warm = earlier_start(previous, data.catalogue.ids, space, layout)
        choice = warm.choice if warm else choose(queries, layout, dfm)
        objective = objective_of(choice, dfm, layout)
        shown = ("scale", "confidence", "penalty") if objective.ranking else ("scale", "penalty")
        report.summary = ", ".join(f"{name} {getattr(objective, name):.3g}" for name in shown)
    with step("real-valued start") as report:
        count = _WARM_ROUNDS if warm else _REAL_ROUNDS
        real = real_start(
            queries, layout, dfm.bits, objective, count, choice.ridge, warm.real if warm else None
        )
        report.sizes(factors=dfm.bits, rounds=count)
    with step("discrete rounds") as report:
        codes, rounds = take_signs(real, objective, warm.codes if warm else None), []
        most = min(dfm.rounds, _WARM_ROUNDS) if warm else dfm.rounds
        for codes, done in rounds_on_codes(codes, most, _STALLED):  # noqa: B007, B020
            rounds.append(done._asdict())
            figures = f"objective {done.objective:,.0f}, {done.flips:,} flips, imbalance {done.imbalance:.3f}"
            log.log(data.steps.level, f"  round {len(rounds)}: {figures}")
        report.sizes(bits=dfm.bits, rounds=len(rounds))
    with step("gather users", quiet=True):
        queries.uncache()
        vectors = data.users.zip(sessions, codes.user_factors, real.user_factors)
        users = vectors.map(lambda x: replace(x[0], vectors=dict(zip(USER_VECTORS, x[1:], strict=True))))
        trend = data.trend(data.settings.value("fire.trend_half_life_days"))
        both = Parameters(codes.objective, codes.factors), Parameters(real.objective, real.factors)
        fitted = assembled(dfm, data.catalogue, users, trend, space, ratings, *both)
    notes = {
        "choice": choice._asdict(),
        "chosen_on": warm.chosen_on if warm else layout.entries,
        "rounds": rounds,
    }
    return replace(fitted, manifest=fitted.manifest | notes, started_warm=warm is not None)


def _queries_and_sessions(
    data: Dataset, dfm: DfmSettings, space: FeatureSpace, ratings: tuple[float, float]
) -> tuple[Blocks[UserBlock], Blocks[np.ndarray]]:
    features, seed = data.backend.broadcast(space), data.settings.seed

    def queries(numbered: tuple[int, tuple[Users, EventBlock]]) -> UserBlock:
        number, (users, events) = numbered
        return UserBlock(seed + number, queries_of(events, users.profiles, features.value, dfm, ratings))

    blocks = data.users.zip(data.events).numbered().map(queries).cache("queries by user")
    return blocks, data.events.map(lambda events: latest_items(events, dfm)).cache("sessions")


def _features_and_ratings(data: Dataset, dfm: DfmSettings) -> tuple[FeatureSpace, tuple[float, float]]:
    """Number the shared features, and find the lowest and the highest rating."""

    def look(block: EventBlock) -> tuple[list[pa.Array], float, float]:
        values = [column.dictionary[: limits.CONTEXT_VALUES.most + 1] for column in block.contexts]
        return values, float(block.weights.min(initial=np.inf)), float(block.weights.max(initial=-np.inf))

    names, contexts, ratings = data.settings.events.named_contexts, {}, (0.0, 0.0)
    if names or dfm.objective == "rating":
        found, lows, highs = zip(*data.events.map(look).collect(), strict=True)
        contexts = {
            name: sorted_unique(pa.chunked_array([x[n] for x in found])) for n, name in enumerate(names)
        }
        ratings = min(lows), max(highs)
    for name, value in dfm.usual_context(contexts).items():
        limits.CONTEXT_VALUES.check(len(contexts[name]), f"The context {name!r}")
        if value is not None and value not in (known := contexts[name].to_pylist()):
            raise InputError(f"No event has the dfm.context.{name} {value!r}. {choices(value, known[:50])}")
    session_items = data.catalogue.ids.cast(pa.string()) if dfm.session else None
    return feature_space(
        data.user_profiles, data.item_profiles, contexts, session_items, dfm.side_weight
    ), ratings
