"""The lists that an update may not carry over, since their users have changed or they break a rule now."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import BECAUSE, IS_NEW, ITEM, USER
from recs_core.config.periods import DAY
from recs_core.dataset.building import CheckedTables
from recs_core.night.checkpoint import Checkpoint
from recs_core.night.id_sets import item_set
from recs_core.night.list_changes import ListChanges, most_rows
from recs_core.numerics.catalogue import Catalogue
from recs_core.runs.user_tables import LISTS, USER_COUNTS, USER_HASHES
from recs_core.storage.differences import keys_whose_list_differs
from recs_core.storage.layout import NAMED_LISTS_PREFIX

_MAX_JOINED_SHARE = 0.05  # Of a named list's items. So many may be missing from its carried lists.


def why_nothing_is_carried(checkpoint: Checkpoint, tables: CheckedTables) -> str | None:
    """Say why every list must be made anew, or return None if some may be carried over."""
    settings = tables.settings
    earlier = checkpoint.catalogue
    catalogue = tables.catalogue
    if checkpoint.run.manifest["guard"]["served"] < settings.update.min_users:
        return f"there are fewer users than update.min_users, {settings.update.min_users:,}"
    if settings.update.max_loss == 0:
        return "update.max_loss is 0"
    if tables.requests is not None:
        return "lists are requested by context"
    if not earlier.market_names.equals(catalogue.market_names):
        return "there are other markets"

    # These two rules would put an item in lists that do not hold it.
    to_current = earlier.index.mapping_to(catalogue.index)
    if (to_current.translate_rows(earlier.boosts, absent=1) < catalogue.boosts).any():
        return "an item has a higher boost"
    has_gained_a_market = (catalogue.markets & ~to_current.translate_rows(earlier.markets)).any(axis=1)
    was_cold = np.isin(catalogue.cold_items, to_current.translate(earlier.cold_items))
    if settings.output.new_item_slots and (~was_cold | has_gained_a_market[catalogue.cold_items]).any():
        return "there are new items for output.new_item_slots"
    for name in settings.lists:
        joined_count = ListChanges.of(name, earlier, catalogue).has_joined.sum()
        if joined_count > _MAX_JOINED_SHARE * catalogue.on_list(name).eligible.sum():
            return f"many items have joined [lists.{name}]"
    return None


def users_with_other_rows(checkpoint: Checkpoint, hashes: DataFrame | None) -> list[DataFrame]:
    """Find the users whose features, markets or excluded pairs have changed. `hashes` are tonight's."""
    run = checkpoint.run
    earlier_hashes = run.frame(USER_HASHES) if USER_HASHES in run.manifest["rows"] else None
    if earlier_hashes is not None and hashes is not None:
        return [keys_whose_list_differs(earlier_hashes, hashes, USER)]
    return [frame for frame in (earlier_hashes, hashes) if frame is not None]


def outdated_users(
    checkpoint: Checkpoint, tables: CheckedTables, hashes: DataFrame | None, changed_items: pa.Array
) -> list[DataFrame]:
    """Return frames that together have every user who needs a new list, or must lose the earlier one."""
    return [
        tables.events.usable.where(IS_NEW),
        *users_with_other_rows(checkpoint, hashes),
        *_users_with_an_outdated_item(checkpoint, LISTS, tables, changed_items),
        *_users_with_a_short_list(checkpoint, LISTS, tables.settings.output.top_n),
        *_users_with_an_outdated_named_list(checkpoint, tables, changed_items),
        *_users_turned_dormant(checkpoint, tables),
        *_users_who_exclude_a_new_item(checkpoint, tables),
    ]


def outdated_item_ids(checkpoint: Checkpoint, tables: CheckedTables) -> pa.Array:
    """Return the items for which a list that names them must be made anew, such as those out of stock."""
    earlier = checkpoint.catalogue
    keeps_new_item_slots = bool(tables.settings.output.new_item_slots)
    return earlier.ids.filter(outdated_items(earlier, tables.catalogue, keeps_new_item_slots))


def outdated_items(earlier: Catalogue, catalogue: Catalogue, keeps_new_item_slots: bool) -> np.ndarray:
    """Mark the items of the `earlier` catalogue for which a list that holds them must be made anew."""
    indices = catalogue.index.find(earlier.ids)
    current = catalogue.take(indices.clip(0))  # An item that is gone reads row 0, and is marked anyway.
    is_outdated = (indices < 0) | ~current.eligible
    is_outdated |= (earlier.markets & ~current.markets).any(axis=1)  # It has left a market.
    is_outdated |= _has_joined_a_category(earlier.categories, current.categories)
    is_outdated |= earlier.boosts != current.boosts
    if keeps_new_item_slots:
        is_outdated[np.setdiff1d(earlier.cold_items, current.cold_items)] = True
    return is_outdated & earlier.eligible  # No list holds the others.


def _has_joined_a_category(earlier: np.ndarray, current: np.ndarray) -> np.ndarray:
    """Mark the items with which a list may now exceed the category cap. Category −1 is none.

    Each run numbers the categories anew. So a category is taken to be the earlier one that most of its items
    had, and its other items have joined it.
    """
    if current.max() < 0:
        return np.zeros(len(current), bool)
    pairs, item_counts = np.unique(np.stack([current, earlier], axis=1), axis=0, return_counts=True)
    # The most common pair of each category comes last, and so is the one that stays in the dict.
    earlier_category_of = dict(pairs[np.argsort(item_counts, kind="stable")].tolist())
    usual = np.array([earlier_category_of[category] for category in current.tolist()])
    return (current >= 0) & ((earlier != usual) | (earlier < 0))


def has_left_a_category(earlier: Catalogue, catalogue: Catalogue) -> bool:
    """Say whether any item has left its earlier category, and so may have made room under the cap."""
    indices = catalogue.index.find(earlier.ids)
    is_kept = indices >= 0
    # To leave a category is to join it, with the two runs swapped.
    return bool(
        is_kept.any()
        and _has_joined_a_category(catalogue.categories[indices[is_kept]], earlier.categories[is_kept]).any()
    )


def _users_with_an_outdated_named_list(
    checkpoint: Checkpoint, tables: CheckedTables, changed_items: pa.Array
) -> Iterator[DataFrame]:
    """Find the users with a named list that holds an outdated item, or that could now be longer."""
    settings = tables.settings
    earlier = checkpoint.catalogue
    catalogue = tables.catalogue
    for name in settings.lists:
        table = NAMED_LISTS_PREFIX + name
        changes = ListChanges.of(name, earlier, catalogue)
        item_ids = pa.concat_arrays([changed_items, earlier.ids.filter(changes.has_left)])
        yield from _users_with_an_outdated_item(checkpoint, table, tables, item_ids)

        # A list from a few items may be short for good, so it is made anew only if it could have grown: an
        # item has joined, a seen item is allowed again, or an item has left a category that was at its cap.
        if (
            changes.has_joined.any()
            or settings.output.exclude_seen_days
            or has_left_a_category(earlier, catalogue)
        ):
            row_count = max(most_rows(name, settings, items) for items in (earlier, catalogue))
            yield from _users_with_a_short_list(checkpoint, table, row_count)


def _users_with_an_outdated_item(
    checkpoint: Checkpoint, table: str, tables: CheckedTables, ids: pa.Array
) -> list[DataFrame]:
    """Find the users whose list in a `table` holds one of these items, or names one as a reason."""
    if len(ids) == 0:
        return []
    lists = checkpoint.run.frame(table)
    item_columns = [name for name in (ITEM, BECAUSE) if name in lists.columns]
    named_items = lists.select(USER, F.explode(F.array(*item_columns)).alias(ITEM))
    return [item_set(ids, tables).rows_in(named_items)]


def _users_with_a_short_list(checkpoint: Checkpoint, table: str, full_row_count: int) -> list[DataFrame]:
    """Find the served users with fewer rows in a table of lists, since the rules may now allow them more."""
    run = checkpoint.run
    are_all_full = run.manifest["rows"][table] == full_row_count * run.manifest["guard"]["served"]
    if are_all_full:
        return []
    with_full_lists = run.frame(table).groupBy(USER).count().where(F.col("count") == full_row_count)
    return [run.frame(USER_COUNTS).where("served").join(with_full_lists, USER, "left_anti")]


def _users_turned_dormant(checkpoint: Checkpoint, tables: CheckedTables) -> list[DataFrame]:
    """Find the users whom `output.active_days` no longer serves."""
    days = tables.settings.output.active_days
    if not days:
        return []
    served = checkpoint.run.frame(USER_COUNTS).where(F.col("served") & (F.col("events") > 0))
    return [served.where(F.lit(tables.events.latest) - F.col("latest") >= days * DAY)]


def _users_who_exclude_a_new_item(checkpoint: Checkpoint, tables: CheckedTables) -> list[DataFrame]:
    """Find the users with a blocked pair whose item has only now appeared, and so is not in `model/users`."""
    ids = tables.catalogue.ids
    new_ids = ids.filter(checkpoint.catalogue.index.find(ids) < 0)
    if tables.blocked_pairs is None or len(new_ids) == 0:
        return []
    return [item_set(new_ids, tables).rows_in(tables.blocked_pairs)]
