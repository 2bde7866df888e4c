"""From a dataset to the filters, ready to serve."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from fire_spark import warm_start
from fire_spark.history import cooccurrence_graph, interactions, singular_vectors
from fire_spark.kernels.signals import ItemFilters, lengths_of
from fire_spark.kernels.similarity import SideFilter
from fire_spark.serving import Serving, histories, popularity_of
from fire_spark.sides import side_filter, similarities, with_neighbours
from recs_core import limits
from recs_core.columns import ITEM, USER
from recs_core.console import Steps
from recs_core.inputs.dataset import Dataset
from recs_core.kernels.arrow import positions
from recs_core.kernels.sparse import Csr
from recs_core.settings import FireSettings, Settings
from recs_core.stores.runs import Run
from recs_core.trend import trend


@dataclass(frozen=True)
class Fitted:
    serving: Serving
    user_side: SideFilter
    kept: dict[str, pa.Table]  # For a warm start.
    summary: dict[str, Any]


def build(data: Dataset, settings: Settings, steps: Steps, earlier: Run | None = None) -> Fitted:
    fire, ids = settings.fire, data.catalogue.ids
    limits.FACTORS.check(len(ids) * min(fire.rank, len(ids)), "items × fire.rank")
    with steps.step("decayed matrix") as step:
        matrix, recent = interactions(data, settings), trend(data, fire.trend_half_life_days)
        step.sizes(entries=int(matrix.users.sum()))
    with steps.step("co-occurrence graph") as step:
        graph = cooccurrence_graph(matrix, fire.neighbours, fire.max_user_items)
        step.sizes(edges=len(graph.values))
    with steps.step("singular vectors") as step:
        start = warm_start.earlier_basis(earlier, ids, fire.rank)
        passes = fire.svd_passes if start is None else max(1, fire.svd_passes - warm_start.PASSES_SAVED)
        basis = singular_vectors(matrix, fire.rank, passes, settings.seed, start)
        step.summary = f"{basis.shape[1]} vectors, {passes} {'pass' if passes == 1 else 'passes'}"
    matrix.blocks.release()
    sides, drift, kept = {}, {}, {"model/basis": warm_start.basis_table(ids, basis)}
    for side, profiles in ((USER, data.user_profiles), (ITEM, data.item_profiles)):
        with steps.step(f"{side} side", quiet=not len(profiles)) as step:
            cut, key = getattr(fire, f"{side}_side"), f"fire.{side}_side"
            known, drift[side] = warm_start.earlier_similarities(earlier, side, profiles, settings)
            similar = similarities(data.spark, profiles, cut, key, known)
            sides[side] = side_filter(data.spark, similar, profiles.members, cut, key)
            if len(similar.values):
                kept[f"model/{side}_similarity"] = warm_start.similarity_table(profiles, similar)
            step.sizes(
                edges=len(similar.values), profiles_reused=int((~known.is_fresh).sum()) if known else 0
            )
    with steps.step("order items", quiet=True):
        serving = _serving(data, settings, graph, basis, matrix.degrees, sides, recent)
    summary = {"warm_start": earlier._name if earlier and start is not None else None, "drift": drift}
    return Fitted(serving, sides[USER], kept, summary)


def blended(serving: Serving, data: Dataset, fire: FireSettings) -> Serving:
    """With other weights, another trend or another `low_pass`."""
    settings, popularity = serving.settings.model_copy(update={"fire": fire}), serving.popularity
    if fire.trend_half_life_days != serving.settings.fire.trend_half_life_days:
        order = positions(serving.scope.catalogue.ids, data.catalogue.ids)
        popularity = popularity_of(serving.scope, trend(data, fire.trend_half_life_days)[order], settings)
    return replace(serving, settings=settings, popularity=popularity)


def _serving(
    data: Dataset,
    settings: Settings,
    graph: Csr,
    basis: np.ndarray,
    degrees: np.ndarray,
    sides: dict[str, SideFilter],
    recent: np.ndarray,
) -> Serving:
    """Items are numbered anew, in the order that lets scoring stop early."""
    roots = np.sqrt(degrees).astype(np.float32)
    order = np.argsort(-lengths_of(basis) * roots, kind="stable")
    scope = replace(data.scope, catalogue=data.catalogue.take(order))
    places = np.argsort(order).astype(np.int32)
    graph, vectors = graph.take(order), basis[order]
    graph.columns[:] = places[graph.columns]
    vectors *= roots[order, None]
    filters = ItemFilters(
        graph, vectors, lengths_of(vectors), degrees[order], sides[ITEM], scope.catalogue.profiles
    )
    shipped, period, now = data.blocks.ship(places), data.period, data.latest
    blocks = data.blocks.map(lambda block: histories(block.renumbered(shipped.open()), period, now, settings))
    items = blocks.ship((filters, scope.catalogue.ids))
    popularity = popularity_of(scope, recent[order], settings)
    return Serving(scope, settings, with_neighbours(blocks, sides[USER]), items, popularity)
