"""The two tables that every saved model has, `model/items` and `model/users`.

docs/output.md has their columns. The order of the rows in `model/items` is the model's item index.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.columns import ITEM, USER
from recs_core.numerics import sparse
from recs_core.numerics.arrow import as_csr, as_lists, as_matrix, as_vector, csr_lists, take_or
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.item_index import NO_ITEM, ItemMapping
from recs_core.numerics.own_items import FACTS, OwnItems
from recs_core.numerics.users import Users

_LIST_PREFIX = "list_"  # In `model/items`, before the name of each `[lists.NAME]`.
# Any other column of `model/users` is one of the model's `Users.vectors`.
_USER_COLUMNS = {
    USER,
    "profile",
    "served",
    "activity",
    "hidden",
    "markets",
    "items",
    "weights",
    "own_items",
    "own_facts",
    "own_kinds",
    "disliked",
}


def item_table(
    catalogue: Catalogue, trend: np.ndarray, model_columns: Mapping[str, pa.Array | np.ndarray]
) -> pa.Table:
    """Make `model/items`: a row for each item, with what any model saves and then this model's own columns.

    The order of the rows is the model's item index. `is_new` marks an item without events.
    """
    columns = {
        ITEM: catalogue.ids,
        "profile": catalogue.profiles,
        "eligible": catalogue.eligible,
        "trend": trend,
        "is_new": catalogue.is_new,
        "category": catalogue.categories,
        "boost": catalogue.boosts,
        "markets": as_lists(catalogue.markets.view(np.int64)),  # Spark has no unsigned type.
    }
    list_columns = {_LIST_PREFIX + name: groups for name, groups in catalogue.list_groups.items()}
    return pa.table({**columns, **list_columns, **model_columns})


def catalogue_from_table(items: pa.Table, market_names: list[str]) -> Catalogue:
    """Restore a saved model's catalogue from `model/items`, whose order of rows is the item index.

    `market_names` says which market each bit stands for. The bits are stored as signed integers, since Spark
    has no unsigned type. Titles and prices are not saved, and stay empty.
    """
    catalogue = replace(
        Catalogue.of(items[ITEM].combine_chunks()),
        is_new=as_vector(items["is_new"]),
        profiles=as_vector(items["profile"]),
        eligible=as_vector(items["eligible"]),
        categories=as_vector(items["category"]),
        markets=as_matrix(items["markets"]).view(np.uint64),
        market_names=pa.array(market_names, pa.string()),
        list_groups={
            column.removeprefix(_LIST_PREFIX): items[column].combine_chunks()
            for column in items.column_names
            if column.startswith(_LIST_PREFIX)
        },
    )
    if "boost" in items.column_names:  # Format 1 allows a table without boosts.
        catalogue = replace(catalogue, boosts=as_vector(items["boost"]))
    return catalogue


def user_table(users: Users, model_columns: Sequence[str]) -> pa.Table:
    """Make a block's rows of `model/users`, with the parts of the state that `model_columns` names.

    Those may be "interactions", the model's weights by item; "own_items", how often and how recently the user
    had each item, for the ranker; "disliked"; and keys of `users.vectors`. The column `hidden` has the user's
    excluded items.
    """
    hidden, _ = csr_lists(users.excluded)
    lists = {"hidden": hidden, "markets": as_lists(users.markets.view(np.int64))}
    if "interactions" in model_columns:
        lists["items"], lists["weights"] = csr_lists(users.interactions)
    if "own_items" in model_columns:
        own = users.own_items or OwnItems.none(len(users))
        lists["own_items"] = pa.LargeListArray.from_arrays(own.indptr, own.items)
        # Each own item has a row of numbers, `FACTS`, and a user's rows are stored as one flat list.
        lists["own_facts"] = pa.LargeListArray.from_arrays(own.indptr * len(FACTS), own.facts.ravel())
        lists["own_kinds"] = pa.LargeListArray.from_arrays(own.indptr, own.kinds)
    if "disliked" in model_columns:
        lists["disliked"], _ = csr_lists(users.disliked or sparse.empty(len(users), users.excluded.width))
    for name, vectors in users.vectors.items():
        if name in model_columns:
            lists[name] = as_lists(vectors)

    columns = {USER: users.ids, "profile": users.profiles, "served": users.served, "activity": users.activity}
    for name, values in lists.items():
        # Spark cannot read Arrow's large lists.
        columns[name] = values.cast(pa.list_(values.type.value_type))
    return pa.table(columns)


def users_from_table(table: pa.Table, item_count: int) -> Users:
    """Restore a block of users from its rows of `model/users`.

    `hidden` has a user's excluded items, and `items` with `weights` the model's interactions. The columns
    `own_…` say how often, how recently and in which kinds of event the user had each item, for the ranker.
    Any column that is not common to all models is one of the model's per-user vectors.
    """
    names = table.column_names
    interactions = sparse.empty(len(table), item_count)
    if "items" in names:
        interactions = as_csr(table["items"], table["weights"], item_count)
    own_items = None
    if "own_items" in names:
        own = as_csr(table["own_items"], values=None, width=item_count)
        facts = as_vector(pc.list_flatten(table["own_facts"])).reshape(-1, len(FACTS))
        kinds = np.zeros(len(facts), np.int32)
        if "own_kinds" in names:  # Format 1 allows a table without it.
            kinds = as_vector(pc.list_flatten(table["own_kinds"]))
        own_items = OwnItems(own.indptr, own.indices, facts, kinds)
    # Format 1 allows a table without `activity`. The number of hidden items is the nearest thing to it.
    activity = table["activity"] if "activity" in names else pc.list_value_length(table["hidden"])
    return Users(
        ids=table[USER].combine_chunks(),
        profiles=as_vector(table["profile"]),
        activity=as_vector(activity).astype(np.float32),
        served=as_vector(table["served"]),
        excluded=as_csr(table["hidden"], values=None, width=item_count),
        markets=as_matrix(table["markets"]).view(np.uint64),
        interactions=interactions,
        vectors={name: as_matrix(table[name]) for name in names if name not in _USER_COLUMNS},
        own_items=own_items,
        disliked=as_csr(table["disliked"], values=None, width=item_count) if "disliked" in names else None,
    )


def with_items_renumbered(table: pa.Table, mapping: ItemMapping) -> pa.Table:
    """Renumber the items in rows of a `model/users` that is not loadable, and so has no weights by item."""
    users = users_from_table(table, len(mapping.target_indices))
    # The search for an excluded item needs each row in order.
    excluded = sparse.from_scipy(mapping.translate_columns(users.excluded).scipy().sorted_indices())
    vectors = {
        name: take_or(mapping.target_indices, array, absent=NO_ITEM) if array.dtype.kind == "i" else array
        for name, array in users.vectors.items()
    }
    return user_table(replace(users, excluded=excluded, vectors=vectors), list(vectors))
