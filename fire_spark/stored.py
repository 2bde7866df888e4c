"""FIRE as Parquet tables, and back."""

import numpy as np
import pyarrow as pa

from fire_spark.fitting import Fitted
from fire_spark.kernels.signals import ItemFilters, lengths_of
from fire_spark.kernels.similarity import SideFilter
from fire_spark.serving import Scorable, Serving, popularity_of
from fire_spark.sides import with_neighbours
from recs_core.columns import ITEM, USER
from recs_core.kernels.arrow import as_csr, as_lists, as_matrix, csr_lists
from recs_core.kernels.audience import Audience, Histories
from recs_core.stores.saved import Saved, Tables, audience_in, item_table, user_table

_EDGES = ["neighbours", "weights"]


def model_tables(serving: Serving, user_side: SideFilter) -> Tables:
    scope, filters, trend = serving.scope, serving.items.open()[0], serving.popularity.open()[0]

    def columns(scorable: Scorable) -> tuple[Audience, list[pa.Array]]:
        return scorable[0].audience, list(csr_lists(scorable[0].weights))

    graph = dict(zip(_EDGES, csr_lists(filters.graph), strict=True))
    return {
        "model/users": user_table(
            scope, serving.blocks, columns, ["items array<int>", "weights array<float>"]
        ),
        "model/items": item_table(
            scope.catalogue, trend, degree=filters.degrees, vector=as_lists(filters.vectors), **graph
        ),
        "model/user_filter": pa.table(list(csr_lists(user_side.between)), _EDGES),
        "model/item_filter": pa.table(list(csr_lists(filters.side.between)), _EDGES),
    }


def restored(saved: Saved) -> Fitted:
    scope, items, count = saved.scope, saved.items, len(saved.items)
    graph, vectors = as_csr(items["neighbours"], items["weights"], count), as_matrix(items["vector"])
    degrees, users = np.array(items["degree"]), _side(saved, USER)
    filters = ItemFilters(
        graph, vectors, lengths_of(vectors), degrees, _side(saved, ITEM), scope.catalogue.profiles
    )
    blocks = saved.users.map(
        lambda rows: Histories(audience_in(rows, count), as_csr(rows["items"], rows["weights"], count))
    )
    shipped = blocks.ship((filters, scope.catalogue.ids))
    popularity = popularity_of(scope, np.array(items["trend"]), saved.settings)
    return Fitted(
        Serving(scope, saved.settings, with_neighbours(blocks, users), shipped, popularity), users, {}, {}
    )


def _side(saved: Saved, side: str) -> SideFilter:
    table, cut = saved.run._on_driver(f"model/{side}_filter"), getattr(saved.settings.fire, f"{side}_side")
    return SideFilter(float(cut.coefficients[0]), as_csr(table["neighbours"], table["weights"], len(table)))
