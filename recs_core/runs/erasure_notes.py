"""The notes in a run's folder that name the forgotten users whom the run still holds."""

import uuid

from pyspark.sql import DataFrame

from recs_core.columns import USER
from recs_core.inputs.id_sets import IdSet
from recs_core.inputs.table import Table
from recs_core.storage.entries import Entry

_NOTES = "_to_erase"  # A folder in a run, with a Parquet table of users for each job that found some.


def add_note(run: Entry, users: DataFrame) -> None:
    """Note that these users, whose ids are text, are to be erased from the run."""
    users.coalesce(1).write.parquet((run.folder / _NOTES / uuid.uuid4().hex).uri)


def noted_users(run: Entry) -> IdSet:
    """Return the users in the run's notes, as the run writes their ids. The set is falsy without a note."""
    notes = run.folder / _NOTES
    names = list(notes.modification_times())
    if not names:
        return IdSet(USER)
    reader = run.folder.spark.read.schema(f"{USER} string")
    users = reader.parquet(*((notes / name).escaped_uri for name in names))
    return IdSet(USER, Table("a run's note", users), matches_exactly=True)
