"""From a dataset to FIRE's filters."""

from dataclasses import replace

import numpy as np

from fire_spark import warm_start
from fire_spark.kernels.signals import ItemFilters, lengths_of
from fire_spark.kernels.similarity import SideFilter
from fire_spark.low_pass import heavy_items, singular_vectors
from fire_spark.scorer import FireScorer
from fire_spark.settings import FireSettings
from fire_spark.sides import fit_side
from fire_spark.stored import assembled
from recs_core import limits
from recs_core.columns import ITEM, USER
from recs_core.cooccurrence import cooccurrence_graph, interactions
from recs_core.data import Dataset
from recs_core.engine import spool
from recs_core.kernels import Csr, decayed_matrix, sparse
from recs_core.kernels.draws import draws_of
from recs_core.kernels.ranges import bounded_ranges
from recs_core.model import Fitted
from recs_core.store.warm_start import PreviousRun

_NUMBERS_AT_ONCE = 4_000_000


def fit(data: Dataset, fire: FireSettings, previous: PreviousRun | None) -> Fitted:
    ids, step, seed = data.catalogue.ids, data.steps.step, data.settings.seed
    limits.FACTORS.check(len(ids) * min(fire.rank, len(ids)), "items × fire.rank")
    with step("decayed matrix") as report:
        matrix = interactions(
            data, lambda events: decayed_matrix(events, fire.half_life_days, fire.decay), fire.max_user_items
        )
        trend = data.trend(fire.trend_half_life_days)
        report.sizes(entries=int(matrix.rows.sum()))
    with step("co-occurrence graph") as report:
        # With the seed itself, the draws would be those that chose the users of the ranker's past.
        draws = data.users.map(lambda users: draws_of(users.ids, seed + 1))
        graph = cooccurrence_graph(matrix, fire.neighbours, draws=draws)
        report.sizes(edges=len(graph.values))
    with step("singular vectors") as report:
        heavy = heavy_items(matrix)
        start = warm_start.earlier_basis(previous, ids.take(heavy), fire.rank)
        passes = fire.svd_passes if start is None else max(1, fire.svd_passes - warm_start.PASSES_SAVED)
        basis = singular_vectors(matrix, graph, heavy, fire.rank, passes, seed, start)
        report.summary = f"{basis.shape[1]} vectors, {passes} {'pass' if passes == 1 else 'passes'}"
    users, items = (fit_side(side, data, fire, previous) for side in (USER, ITEM))
    with step("order items", quiet=True):
        order, filters = _in_scoring_order(
            graph, basis, matrix.degrees, items.filter, data.catalogue.profiles, data.backend.local_folder
        )
        places = data.backend.broadcast(np.argsort(order).astype(np.int32))
        blocks = data.users.zip(matrix.blocks).map(
            lambda x: replace(x[0], interactions=x[1]).renumbered(places.value)
        )
        kept = {"model/basis": warm_start.basis_table(ids, basis), **users.kept, **items.kept}
        fitted = assembled(
            fire, data.catalogue.take(order), blocks, trend[order], filters, users.filter, kept
        )

    def with_blend(blend: FireSettings) -> Fitted:
        trend = data.trend(blend.trend_half_life_days)[order]
        assert isinstance(fitted.scorer, FireScorer)
        return replace(fitted, scorer=replace(fitted.scorer, settings=blend, trend=trend), trend=trend)

    drift = {USER: users.drift, ITEM: items.drift}
    return replace(fitted, manifest={"drift": drift}, started_warm=start is not None, with_blend=with_blend)


def _in_scoring_order(
    graph: Csr, basis: np.ndarray, degrees: np.ndarray, side: SideFilter, profiles: np.ndarray, folder: str
) -> tuple[np.ndarray, ItemFilters]:
    """Order the items by falling |v|, so that scoring can stop early, and put the filters in that order."""
    roots = np.sqrt(degrees).astype(np.float32)
    order = np.argsort(-lengths_of(basis) * roots, kind="stable")
    places, whole = np.argsort(order).astype(np.int32), graph.scipy()
    sizes = np.diff(graph.indptr)[order] + basis.shape[1]
    pieces = [order[rows] for rows in bounded_ranges(sizes, _NUMBERS_AT_ONCE, 1)]
    rows = (sparse.from_scipy(whole[items]) for items in pieces)
    graph = spool.stacked(folder, (some._replace(indices=places[some.indices]) for some in rows))
    vectors = spool.concatenated(folder, (basis[items] * roots[items, None] for items in pieces))
    return order, ItemFilters.of(graph, vectors, degrees[order], side, profiles[order])
