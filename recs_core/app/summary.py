"""The end of a job's console: where the tables are, and the start of a few lists."""

from typing import Any

from pyspark.sql import functions as F

from recs_core.columns import BECAUSE, ITEM, MARKET, RANK, SCORE, SOURCE, USER
from recs_core.console import log
from recs_core.dataset.dataset import Dataset
from recs_core.numerics.catalogue import Catalogue
from recs_core.storage.entries import Entry

_USERS_SHOWN = 3
_ITEMS_SHOWN = 4  # Of each list.
_USERS_READ = 500  # The users who are shown are picked among the first so many.

ListRow = dict[str, Any]  # A row of a table of lists, by column.


def show_run(run: Entry, data: Dataset) -> None:
    """Log where a run was published, its counts of rejected rows, and the start of a few of its lists."""
    update = run.manifest["update"]
    if run.manifest["warm_start"] and update["kind"] == "refit":
        log.info(f"\nStarted warm from the run {run.manifest['warm_start']}")
    log.info(f"\nPublished {data.period.label} in {run.folder}")
    log.info(f"  {run.manifest['new_events']:,} new events")
    if data.settings.history:
        log.info(f"  {update['lists_made']:,} lists made anew, and {update['lists_carried']:,} carried over")
    for reason, count in data.rejected_counts.items():
        log.info(f"  {count:,} rejected from {reason}")

    lists = _first_lists(run)
    users = _evenly_spaced(list(lists), _USERS_SHOWN)
    for user, label in zip(users, data.user_labels(users), strict=True):
        _show_list(f"User {label}", lists[user], data.catalogue)
    # The table "fallback" has an unknown visitor's list for each market. The one for no market is shown.
    fallback = [row for row in run.read("fallback").to_pylist() if row.get(MARKET) is None]
    if fallback:
        _show_list("An unknown visitor", fallback, data.catalogue)


def item_to_show_as_reason(row: ListRow) -> object | None:
    """Return the id in a list row's `because`: the user's own item that explains the recommended one.

    The result is None if the row has no such id, or if it names the recommended item itself, as for a repeat.
    """
    reason_item = row.get(BECAUSE)
    return None if reason_item == row[ITEM] else reason_item


def _first_lists(run: Entry) -> dict[object, list[ListRow]]:
    """Read the start of the first few hundred published lists, by user."""
    top_rows = run.frame("recommendations").where(F.col(RANK) <= _ITEMS_SHOWN)
    lists: dict[object, list[ListRow]] = {}
    for row in top_rows.head(_USERS_READ * _ITEMS_SHOWN):
        lists.setdefault(row[USER], []).append(row.asDict())
    return lists


def _evenly_spaced(users: list[object], count: int) -> list[object]:
    """Cut the users into `count` equal stretches, and take the middle user of each."""
    first = len(users) // (2 * count)
    stride = max(len(users) // count, 1)
    return users[first::stride][:count]


def _show_list(title: str, rows: list[ListRow], catalogue: Catalogue) -> None:
    """Log the start of one list: each item's rank, label and score, and why it is there.

    A row's `source` names the part of the score that put the item there, and not every model gives one.
    """
    has_sources = any(SOURCE in row for row in rows)
    source_heading = SOURCE if has_sources else ""
    log.info(f"\n{title:<45} {SCORE:>7}  {source_heading}".rstrip())
    for row in rows[:_ITEMS_SHOWN]:
        label = _one_line_label(row[ITEM], catalogue)
        reason = row.get(SOURCE, "")
        reason_item = item_to_show_as_reason(row)
        if reason_item is not None:
            reason += f"; goes with {_one_line_label(reason_item, catalogue)}"
        log.info(f"  {row[RANK]}. {label:<40.40} {row[SCORE]:7.4f}  {reason}".rstrip())


def _one_line_label(item: object, catalogue: Catalogue) -> str:
    """Return the display label of the item with this id, with its line breaks and extra spaces removed."""
    [label] = catalogue.labels_of([item])
    return " ".join(label.split())
