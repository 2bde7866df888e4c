"""FIRE as a model: its fit, its update and its tables. docs/fire.md has the formulas and their letters."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from fire_spark import stored_filters, warm_start
from fire_spark.kernels.filters import SideFilter
from fire_spark.low_pass import LowPass, most_frequent_items, singular_vectors
from fire_spark.neighbourhoods import with_neighbourhoods
from fire_spark.scorer import FireScorer
from fire_spark.scoring_order import in_scoring_order
from fire_spark.sides import fit_side
from fire_spark.updating import stored_basis, update_basis, updated_graph
from recs_core import limits
from recs_core.columns import ITEM, USER
from recs_core.config.settings import Settings
from recs_core.dataset.cooccurrence import Interactions, cooccurrence_graph, interactions, user_hashes
from recs_core.dataset.dataset import Dataset
from recs_core.dataset.increment import Increment
from recs_core.model import Model, ModelTables, StoredModel
from recs_core.numerics.arrow import as_matrix, as_vector
from recs_core.numerics.events import as_trend, decayed_matrix
from recs_core.numerics.item_index import ItemIndex
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.runs.warm_start import PreviousRun
from recs_core.spark.blocks import Blocks

_EIGENVALUES = "model/eigenvalues"


@dataclass(frozen=True, kw_only=True)
class Fire(Model):
    """Graph filters over the time-decayed matrix W, and over the similarities of users and of items."""

    name = "fire"
    title = "FIRE"
    uses_ranker = True

    scorer: FireScorer
    user_side: SideFilter  # Ŝ_users. The scorer has the filters on the items' side.
    warm_start_tables: dict[str, pa.Table]
    # For each side, the share of its members that changed since its cosines were computed.
    drift: dict[str, float]
    # An update reads these two, which a loaded model lacks.
    recent_users: np.ndarray | None = None  # The trend before it is scaled.
    eigenvalues: np.ndarray | None = None  # σ² of each column of V.

    @classmethod
    def fit(cls, data: Dataset, previous: PreviousRun | None = None) -> Self:
        """Compute W, G, V and both side filters, and renumber the items for the scorer's search.

        The model's *scoring order* sorts the items by the falling length of their low-pass vectors. With
        `fire.warm_start`, the `previous` run gives the first guess at V and the cosines between profiles.
        """
        settings = data.settings.fire
        previous = previous if settings.warm_start else None
        item_count = len(data.catalogue)
        # Raises an `InputError` if V would be too large.
        limits.FACTORS.check(item_count * min(settings.rank, item_count), "items × fire.rank")

        matrix, recent_users = _decayed_matrix_and_recent_users(data)
        graph = _graph_filter(data, matrix)
        low_pass, started_warm = _low_pass_basis(data, matrix, graph, previous)
        model = cls._assembled(data, previous, graph, matrix.degrees, low_pass, recent_users)
        users = _users_with_interactions(data, matrix, model.catalogue.index)
        return replace(model, started_warm=started_warm).with_folded_users(users)

    @classmethod
    def why_not_updated(cls, settings: Settings) -> str | None:
        """Object to linear decay, under which a stored sum's terms do not all shrink alike."""
        return 'fire.decay is "linear"' if settings.fire.decay == "linear" else None

    @classmethod
    def update(cls, previous: PreviousRun, item_table: pa.Table, increment: Increment) -> Self:
        """Update the trend, G and V by the acting users, and the side filters as a warm start does."""
        data = increment.data
        with data.timer.step("update the graph") as step:
            recent_users = increment.updated_trend_counts(
                as_vector(item_table["recent_users"]), data.settings.fire.trend_half_life_days
            )
            earlier_degrees = as_vector(item_table["degree"])
            updated = updated_graph(stored_filters.edges_in(item_table), earlier_degrees, increment)
            low_pass = LowPass(
                basis=stored_basis(as_matrix(item_table["vector"]), earlier_degrees, increment),
                eigenvalues=as_vector(previous.run.read(_EIGENVALUES)["value"]),
            )
            update_basis(low_pass, updated)
            step.sizes(edges=len(updated.graph.values))
        return cls._assembled(data, previous, updated.graph, updated.degrees, low_pass, recent_users)

    @classmethod
    def _assembled(
        cls,
        data: Dataset,
        previous: PreviousRun | None,
        graph: Csr,
        degrees: np.ndarray,
        low_pass: LowPass,
        recent_users: np.ndarray,
    ) -> Self:
        """Add the side filters to G, D_I and V, and put all in scoring order. The users have no W yet."""
        settings = data.settings.fire
        user_side = fit_side(USER, data, settings, previous)
        item_side = fit_side(ITEM, data, settings, previous)
        with data.timer.step("order items", quiet=True):
            order, filters = in_scoring_order(data, graph, low_pass.basis, degrees, item_side.filter)
            trend = as_trend(recent_users)[order]
            return cls(
                scorer=FireScorer(settings, data.backend.broadcast(filters), trend),
                catalogue=data.catalogue.take(order),
                users=data.users,
                trend=trend,
                user_side=user_side.filter,
                warm_start_tables={
                    "model/basis": warm_start.basis_table(data.catalogue.ids, low_pass.basis),
                    **user_side.warm_start_tables,
                    **item_side.warm_start_tables,
                },
                # The share of each side's users or items that changed since all its cosines were computed.
                drift={USER: user_side.drift, ITEM: item_side.drift},
                recent_users=recent_users[order],
                eigenvalues=low_pass.eigenvalues,
            )

    def with_folded_users(self, users: Blocks[Users]) -> Self:
        """Give each block of users the sums of W over similar profiles, which P1 needs."""
        return replace(self, users=with_neighbourhoods(users, self.user_side))

    def save(self, loadable: bool) -> ModelTables:
        """Return the tables that a warm start reads, and if `loadable` also the filters and W.

        A warm start reads V and the cosines between profiles. `load` reads each side's Ŝ from a table of its
        own, and each item's degree, low-pass vector and row of G from columns of `model/items`.
        """
        if not loadable:
            return ModelTables(self.warm_start_tables)
        filters = self.scorer.filters.value
        tables = self.warm_start_tables | {
            "model/user_filter": pa.table(stored_filters.edge_columns(self.user_side.profile_links)),
            "model/item_filter": pa.table(stored_filters.edge_columns(filters.side.profile_links)),
        }
        # The last argument has the pipeline store `Users.interactions`, which is W, in `model/users`.
        return ModelTables(tables, stored_filters.item_columns(filters), ["interactions"])

    def save_for_update(self) -> ModelTables:
        """Return σ², and each item's degree, low-pass vector, row of G and count of recent users."""
        assert self.recent_users is not None
        item_columns = stored_filters.item_columns(self.scorer.filters.value) | {
            "recent_users": self.recent_users
        }
        return ModelTables({_EIGENVALUES: pa.table({"value": self.eigenvalues})}, item_columns)

    @classmethod
    def load(cls, stored: StoredModel) -> Self:
        """Rebuild the filters and the scorer from the tables that `save` wrote for a loadable run."""
        user_side = stored_filters.load_user_side(stored)
        return cls(
            scorer=stored_filters.load_scorer(stored, stored.users.broadcast),
            catalogue=stored.catalogue,
            # P1 needs the sums of W over similar profiles. They are not stored, so they are computed again.
            users=with_neighbourhoods(stored.users, user_side),
            trend=stored.trend,
            user_side=user_side,
            warm_start_tables={},  # Only a job starts warm, and it reads those tables from the run itself.
            drift={},
        )

    def manifest(self) -> dict[str, Any]:
        """Return the entry `drift` of the run's manifest, by which a later fit judges the stored cosines.

        A side's drift is the share of its users or items that have come or gone since all cosines between its
        profiles were computed. A warm start reuses those cosines only while the drift is small.
        """
        return {"drift": self.drift}

    def with_blend(self, settings: Settings, data: Dataset) -> Self:
        """Return the model with the blend's weights and the trend's half-life from `settings`.

        The filters stay as they were fitted on `data`, so a backtest or a search can try blends with no new
        fit.
        """
        # The model numbers its items in another order than the dataset does.
        dataset_indices = data.catalogue.index.find(self.catalogue.ids)
        trend = data.trend(settings.fire.trend_half_life_days)[dataset_indices]
        return replace(self, scorer=replace(self.scorer, settings=settings.fire, trend=trend), trend=trend)


def _decayed_matrix_and_recent_users(data: Dataset) -> tuple[Interactions, np.ndarray]:
    """Compute W, the users × items matrix of time-decayed weights, and each item's recent users."""
    settings = data.settings.fire
    with data.timer.step("decayed matrix") as step:
        matrix = interactions(
            data.events,
            len(data.catalogue),
            lambda events: decayed_matrix(events, settings.half_life_days, settings.decay),
            # Only so many of a user's heaviest items will be linked to each other in G.
            settings.max_user_items,
            user_hashes,
        )
        # `matrix.rows` counts, for each item, the rows of W that hold it.
        step.sizes(entries=int(matrix.rows.sum()))
        return matrix, data.recent_users(settings.trend_half_life_days)


def _graph_filter(data: Dataset, matrix: Interactions) -> Csr:
    """Compute G = NᵀN, which links the items that share users.

    Each row keeps its `fire.neighbours` largest entries. On a large log, a popular item's row is summed from
    a sample of the users, which their hashes decide.
    """
    with data.timer.step("co-occurrence graph") as step:
        graph = cooccurrence_graph(matrix, data.settings.fire.neighbours)
        step.sizes(edges=len(graph.values))
    return graph


def _low_pass_basis(
    data: Dataset, matrix: Interactions, graph: Csr, previous: PreviousRun | None
) -> tuple[LowPass, bool]:
    """Compute V, the leading right singular vectors of N. Also says whether an earlier V gave the start."""
    settings = data.settings.fire
    with data.timer.step("singular vectors") as step:
        # The iteration runs only on the items with the largest degrees. The other rows of V follow from G.
        frequent_items = most_frequent_items(matrix)
        start = warm_start.earlier_basis(previous, data.catalogue.ids.take(frequent_items), settings.rank)
        passes = settings.svd_passes
        if start is not None:
            passes = max(1, passes - warm_start.PASSES_SAVED)
        low_pass = singular_vectors(
            matrix, graph, frequent_items, settings.rank, passes, data.settings.seed, start
        )
        step.sizes(vectors=len(low_pass.eigenvalues), passes=passes)
    return low_pass, start is not None


def _users_with_interactions(data: Dataset, matrix: Interactions, scoring_index: ItemIndex) -> Blocks[Users]:
    """Give each user their row of W, and renumber their items to `scoring_index`, the model's own index."""
    to_scoring_index = data.backend.broadcast(data.catalogue.index.mapping_to(scoring_index))

    def with_interactions(users: Users, weights: Csr) -> Users:
        return replace(users, interactions=weights).reindexed(to_scoring_index.value)

    return data.users.zip_with(matrix.blocks, with_interactions)
