"""The users or items that `where` or `sql` leaves out of their table. Their events are left out with them.

Otherwise such an id would come back through the events, like any id that its table lacks.
"""

from dataclasses import replace
from functools import reduce

from pyspark.sql import DataFrame

from recs_core.config.sources import EntitySettings, EventSettings
from recs_core.inputs.entities import EntityTable
from recs_core.inputs.id_sets import IdSet
from recs_core.inputs.ids import id_column, id_text
from recs_core.inputs.table import Table


def left_out_ids(role: str, entities: EntityTable | None, settings: EventSettings) -> IdSet:
    """Find the ids whose rows in the users or items table are all left out by its `where` or its `sql`.

    A user has excluded those on purpose, so they are in no output, unlike an id that the table never had.
    """
    if entities is None:
        return IdSet(role)
    table = entities.table
    assert isinstance(table.source, EntitySettings)
    earlier_frames = []
    if table.source.where:
        earlier_frames.append(table.before_where)
    if table.source.sql:
        earlier_frames.append(table.unfiltered)
    earlier_tables = [replace(table, frame=frame) for frame in earlier_frames if frame is not None]
    # A query may make the id column, which its source then lacks.
    with_id_column = [rows for rows in earlier_tables if rows.has_column_or_expression(table.source.id)]
    if not with_id_column:
        return IdSet(role)

    matches_exactly = settings.matches_exactly(role)
    all_ids = reduce(lambda ids, more: ids.union(more), [_ids_as_text(rows, role) for rows in with_id_column])
    kept = IdSet(role, Table(table.section, _ids_as_text(table, role)), matches_exactly)
    return IdSet(role, Table(table.section, kept.remove_from(all_ids)), matches_exactly)


def _ids_as_text(table: Table, role: str) -> DataFrame:
    """Return the ids of a users or items table's readable rows, as text in a column named `role`."""
    assert isinstance(table.source, EntitySettings)
    ids = id_column(table, "id", table.source.id)
    return table.frame.where(~table.malformed & ~table.filter_failed).select(
        id_text(ids, table.type_of(ids)).alias(role)
    )
