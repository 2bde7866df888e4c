"""FIRE's filters as a fitted model, as Parquet tables, and back."""

import numpy as np
import pyarrow as pa

from fire_spark.kernels.signals import ItemFilters
from fire_spark.kernels.similarity import SideFilter
from fire_spark.scorer import FireScorer
from fire_spark.settings import FireSettings, SideSettings
from fire_spark.sides import with_neighbours
from recs_core.columns import ITEM, USER
from recs_core.engine import Blocks
from recs_core.kernels import Catalogue, Users, as_csr, as_lists, as_matrix, as_vector, csr_lists
from recs_core.model import Fitted, State, Stored

_EDGES = ["neighbours", "weights"]


def assembled(
    fire: FireSettings,
    catalogue: Catalogue,
    users: Blocks[Users],
    trend: np.ndarray,
    filters: ItemFilters,
    user_side: SideFilter,
    for_warm_start: dict[str, pa.Table],
) -> Fitted:
    scorer = FireScorer(fire, users.broadcast(filters), trend)

    def state(whole: bool) -> State:
        if not whole:
            return State(for_warm_start)
        filters = scorer.filters.value
        sides = {USER: user_side, ITEM: filters.side}
        tables = {
            f"model/{name}_filter": pa.table([*csr_lists(x.between)], _EDGES) for name, x in sides.items()
        }
        graph = dict(zip(_EDGES, csr_lists(filters.graph), strict=True))
        columns = {"degree": filters.degrees, "vector": as_lists(filters.vectors), **graph}
        return State(for_warm_start | tables, columns, ["interactions"])

    return Fitted(scorer, catalogue, with_neighbours(users, user_side), trend, state)


def load(stored: Stored, fire: FireSettings) -> Fitted:
    def side_filter(name: str, side: SideSettings) -> SideFilter:
        table = stored.run.read(f"model/{name}_filter")
        return SideFilter(
            float(side.coefficients[0]), as_csr(table["neighbours"], table["weights"], len(table))
        )

    items = stored.items
    filters = ItemFilters.of(
        graph=as_csr(items["neighbours"], items["weights"], len(items)),
        vectors=as_matrix(items["vector"]),
        degrees=as_vector(items["degree"]),
        side=side_filter(ITEM, fire.item_side),
        profiles=stored.catalogue.profiles,
    )
    return assembled(
        fire, stored.catalogue, stored.users, stored.trend, filters, side_filter(USER, fire.user_side), {}
    )
