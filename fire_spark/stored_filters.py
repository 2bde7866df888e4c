"""FIRE's filters as columns of a saved model, and its scorer read back from them. This needs no Spark."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from fire_spark.kernels.filters import ItemFilters, Neighbourhood, SideFilter, sum_by_profile
from fire_spark.scorer import FireScorer
from recs_core.config.fire import SideSettings
from recs_core.numerics import sparse
from recs_core.numerics.arrow import as_csr, as_lists, as_matrix, as_vector, csr_lists
from recs_core.numerics.sharing import Held, Share
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.runs.stored_items import StoredItems


def load_scorer(stored: StoredItems, share: Share) -> FireScorer:
    """Rebuild the filters on the items' side, and the scorer that holds them by `share`."""
    settings = stored.settings.fire
    filters = ItemFilters.of(
        graph=edges_in(stored.item_table),
        vectors=as_matrix(stored.item_table["vector"]),
        degrees=as_vector(stored.item_table["degree"]),
        side=_side_filter(stored.entry.read("model/item_filter"), settings.item_side),
        profiles=stored.catalogue.profiles,
    )
    return FireScorer(settings, share(filters), stored.trend)


def load_user_side(stored: StoredItems) -> SideFilter:
    """Read back Ŝ_users."""
    return _side_filter(stored.entry.read("model/user_filter"), stored.settings.fire.user_side)


def load_locally(stored: StoredItems, blocks: Iterable[Users]) -> tuple[FireScorer, Neighbourhood | None]:
    """Return the scorer for one process, and what P1 needs of all the users, who come in `blocks`."""
    scorer = load_scorer(stored, Held)
    side = load_user_side(stored)
    links = side.profile_links
    if len(links.values) == 0:
        return scorer, None
    sums = sparse.empty(links.height, len(stored.catalogue)).scipy()
    for users in blocks:
        sums += sum_by_profile(users.interactions, users.profiles, links.height).scipy()
    return scorer, Neighbourhood(side.self_weight, links, sparse.from_scipy(sums))


def item_columns(filters: ItemFilters) -> dict[str, pa.Array | np.ndarray]:
    """Return FIRE's columns of `model/items`: each item's degree, its low-pass vector and its row of G."""
    return {"degree": filters.degrees, "vector": as_lists(filters.vectors), **edge_columns(filters.graph)}


def edge_columns(graph: Csr) -> dict[str, pa.Array]:
    """Turn a sparse square matrix into two list columns for Parquet: each row's indices and its values."""
    neighbours, weights = csr_lists(graph)
    return {"neighbours": neighbours, "weights": weights}


def edges_in(table: pa.Table) -> Csr:
    """Read back the square matrix that `edge_columns` wrote."""
    return as_csr(table["neighbours"], table["weights"], len(table))


def _side_filter(table: pa.Table, settings: SideSettings) -> SideFilter:
    """Read back the side filter Ŝ from the table of its links between profiles.

    Ŝ also links each user or item to itself. That weight is the setting `coefficients[0]`, and is not stored.
    """
    return SideFilter(float(settings.coefficients[0]), edges_in(table))
