"""The Spark steps of DFM's update, which moves the factors of new and growing items.

The other items and the shared features keep their factors until the next refit. Users are folded in anew.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dfm_spark.kernels.factors import Parameters, has_code
from dfm_spark.kernels.features import FeatureSpace
from dfm_spark.kernels.fold_in import fit_user_factors, trained_items_gram
from dfm_spark.kernels.growing_items import GrowingItems, moved_factors
from dfm_spark.kernels.items import QueryBatch
from dfm_spark.kernels.objective import sum_towers
from dfm_spark.kernels.queries import build_queries
from dfm_spark.scorer import tower_model
from recs_core.dataset.increment import Increment
from recs_core.numerics import sparse
from recs_core.numerics.events import EventBlock, run_starts
from recs_core.numerics.ranges import chunks
from recs_core.numerics.users import Users
from recs_core.spark.blocks import Blocks

# Of an item's earlier entries. Fewer new ones about make up for those entries' decay, so the item stays.
_MIN_GROWTH = 0.05
_HESSIAN_NUMBERS_PER_TASK = 10_000_000
_NO_RATINGS = (0.0, 0.0)  # Only a model that ranks is updated.


class TrainingTotals(NamedTuple):
    """What an update must know of the entries that the factors have learned from."""

    entry_counts: np.ndarray  # By item.
    # The Gram matrix of all queries' towers at the last refit, in each of the two models.
    code_gram: np.ndarray
    real_gram: np.ndarray


class UpdatedModels(NamedTuple):
    """Both models after an update, in the dataset's item index."""

    codes: Parameters
    real: Parameters
    totals: TrainingTotals
    moved_count: int  # The items whose factors have moved.


def update_items(
    codes: Parameters, real: Parameters, totals: TrainingTotals, space: FeatureSpace, increment: Increment
) -> UpdatedModels:
    """Fit the new and growing items to the users who chose them. All arguments are in the dataset's index."""
    data = increment.data
    settings = data.settings.dfm
    item_features = space.item_profiles.take(data.catalogue.profiles)
    code_model = tower_model(codes, item_features, data.backend.stack)
    real_model = tower_model(real, item_features, data.backend.stack)
    broadcast = data.backend.broadcast((space, (code_model, real_model), has_code(codes.factors.items)))

    def new_entries_and_counts(block: tuple[Users, EventBlock]) -> tuple[QueryBatch, QueryBatch, np.ndarray]:
        """Fold in the acting users. Return their new entries in each model, and the counts by item."""
        users, events = block
        space, models, is_trained_item = broadcast.value
        all_queries = build_queries(events, users.profiles, space, settings, _NO_RATINGS)
        queries = build_queries(_of_new_pairs(events), users.profiles, space, settings, _NO_RATINGS)
        batches = []
        for model in models:
            user_factors = fit_user_factors(all_queries, model, trained_items_gram(model, is_trained_item))
            towers = sum_towers(
                user_factors[queries.user_rows], queries.features, model.shared, model.objective
            )
            batches.append(QueryBatch(queries.entries, towers))
        return batches[0], batches[1], np.bincount(queries.entries.indices, minlength=events.catalogue_size)

    code_entries, real_entries, counts = data.users.zip(increment.events).cache_parts(
        "new entries", new_entries_and_counts, part_count=3
    )
    new_counts = counts.sum(totals.entry_counts.shape)
    growing = np.flatnonzero(new_counts > _MIN_GROWTH * totals.entry_counts)
    if len(growing) > 0:
        earlier_counts = totals.entry_counts[growing]
        items = GrowingItems(codes.factors.items[growing], code_model.item_towers[growing], earlier_counts)
        codes = _moved(codes, growing, items, code_entries, totals.code_gram)
        items = GrowingItems(real.factors.items[growing], real_model.item_towers[growing], earlier_counts)
        real = _moved(real, growing, items, real_entries, totals.real_gram)
    counts.uncache()
    return UpdatedModels(
        codes, real, totals._replace(entry_counts=totals.entry_counts + new_counts), len(growing)
    )


def _of_new_pairs(events: EventBlock) -> EventBlock:
    """Keep the events on the items that their user had not had before. A repeat makes no new entry."""
    assert events.is_new is not None
    first_events = run_starts(events.user_rows, events.items)
    is_new_pair = np.logical_and.reduceat(events.is_new, first_events)
    return events.filter(np.repeat(is_new_pair, np.diff(first_events, append=len(events.items))))


def _moved(
    model: Parameters,
    indices: np.ndarray,
    items: GrowingItems,
    new_entries: Blocks[QueryBatch],
    query_gram: np.ndarray,
) -> Parameters:
    """Return one model with new factors for the `items`, which have these `indices` in the catalogue."""
    objective = model.objective
    broadcast = new_entries.broadcast((indices, items))

    def of_growing_items(batch: QueryBatch) -> QueryBatch:
        indices, _ = broadcast.value
        return QueryBatch(sparse.from_scipy(batch.entries.scipy()[:, indices]), batch.towers)

    def move_range(rows: slice, batches: Iterable[QueryBatch]) -> np.ndarray:
        _, items = broadcast.value
        return moved_factors(items.between(rows), batches, query_gram, objective)

    factor_size = items.factors.shape[1]
    ranges = chunks(len(indices), _HESSIAN_NUMBERS_PER_TASK // factor_size**2)
    by_range = new_entries.map(of_growing_items).shuffle_by_range(ranges, QueryBatch.for_items, move_range)
    factors = model.factors.items.copy()
    factors[indices] = np.concatenate(by_range.collect(items.factors.nbytes))
    return Parameters(objective, model.factors._replace(items=factors))
