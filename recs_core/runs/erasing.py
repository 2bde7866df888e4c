"""Erasing forgotten users from the runs that were published before they were forgotten.

A run never changes, so it is replaced by an amended copy. Copying every kept run would be a large part of a
night for a shop that forgets someone every night. So a run is copied at once only if readers are to get it,
and otherwise once it is `DAYS_TO_ERASE` old. Until then a note in its folder names the users, since
`events.forget` may no longer list them by that time.
"""

from datetime import UTC, datetime, timedelta
from functools import reduce

from pyspark.sql import DataFrame

from recs_core.columns import USER
from recs_core.console import log
from recs_core.inputs.id_sets import IdSet
from recs_core.runs.erasure_notes import add_note, noted_users
from recs_core.runs.publishing import NO_REJECTED_ROWS
from recs_core.runs.run_store import RunStore
from recs_core.runs.user_tables import has_rows_by_user, user_of, without_users
from recs_core.storage.entries import Entry

DAYS_TO_ERASE = 14
_HEALTH_PAGE = "health.html"


def erase_from(runs: RunStore, run: Entry, forgotten: IdSet) -> None:
    """Replace a run by a copy without the forgotten users, if it holds any."""
    _note_users(run, forgotten)
    noted = noted_users(run)
    if noted:
        _amend(runs, run, noted)


def erase_when_due(runs: RunStore, forgotten: IdSet, spared: Entry | None) -> None:
    """Note the forgotten users in every run but `spared`, and erase them from the runs that are old enough.

    A run's age counts from its making or its last amendment, both of which came before the user was
    forgotten.
    """
    for run in runs.hold_all():
        if spared is not None and run.name == spared.name:
            continue
        written = datetime.fromisoformat(run.manifest.get("amended", run.manifest["created"]))
        if datetime.now(UTC) - written >= timedelta(days=DAYS_TO_ERASE):
            erase_from(runs, run, forgotten)
        else:
            _note_users(run, forgotten)
    runs.entries.sweep(runs.lease)


def _note_users(run: Entry, forgotten: IdSet) -> None:
    """Add a note to the run of the forgotten users that it holds, unless earlier notes have them all."""
    tables = [_users_in(run, name) for name in run.manifest["rows"] if forgotten and _has_users(run, name)]
    if not tables:
        return
    held = forgotten.rows_in(reduce(lambda users, more: users.union(more), tables)).distinct()
    new = noted_users(run).remove_from(held)
    if not new.isEmpty():
        add_note(run, new)


def _amend(runs: RunStore, run: Entry, erased: IdSet) -> None:
    """Replace a run by a copy whose tables lack the `erased` users."""
    with runs.amending(run) as copy:
        for name in run.manifest["rows"]:
            if _has_users(run, name):
                copy.write(name, without_users(run, name, erased))
            elif name == "rejected":  # Rows without the column of users may be anyone's.
                copy.write(name, NO_REJECTED_ROWS)
            else:
                copy.write(name, run)
        page = run.folder / _HEALTH_PAGE
        if page.exists():
            (copy.folder / _HEALTH_PAGE).write_text(page.read_text())
    log.info(f"The run {run.name} held forgotten users, and is replaced by {copy.name}.")


def _has_users(run: Entry, table: str) -> bool:
    """Say whether the run has rows in this table, and the table says whose they are."""
    if not has_rows_by_user(table) or run.manifest["rows"][table] == 0:
        return False
    return table != "rejected" or USER in run.frame(table).columns


def _users_in(run: Entry, table: str) -> DataFrame:
    """Return the user of each of a table's rows, as text."""
    return run.frame(table).select(user_of(table).cast("string").alias(USER))
