"""`[deliver.postgres]`: plain tables, whose rows are all replaced in one transaction.

Swapping tables by name would be quicker. But it waits for every open reader and then blocks the others, shows
no rows to an older snapshot, and loses the shop's own grants, views and indexes.
"""

import io
import re
from functools import partial
from typing import Any

import pyarrow.csv
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, DataType, DecimalType, StructType

from recs_core.errors import InputError
from recs_core.sinks.server import Batches, ServerSink, in_tasks
from recs_core.sinks.sink import KEYS, tables_of
from recs_core.storage.entries import Entry

# Spark's types as Postgres names them. Any other becomes text.
_TYPES = {
    "bigint": "bigint",
    "int": "integer",
    "smallint": "smallint",
    "tinyint": "smallint",
    "float": "real",
}
_LONGEST_PREFIX = 30  # Postgres cuts a name at 63 bytes without a word.
_PARTS = "parts"  # The table of the partitions that have been loaded.


class Postgres(ServerSink):
    """A table for each of the run's, with an index for looking up a list."""

    key, package, schemes = "deliver.postgres", "psycopg", ("postgresql", "postgres")

    @staticmethod
    def ping(url: str) -> None:
        _connect(url).close()

    def check_rights(self) -> None:
        if not re.fullmatch(rf"([\w-]{{1,63}}\.)?[\w-]{{0,{_LONGEST_PREFIX}}}", self.prefix, re.ASCII):
            raise InputError(
                f"{self.key}.prefix takes up to {_LONGEST_PREFIX} letters, digits and underscores, after any "
                f"schema: such as {self.key}.prefix = 'recs_'."
            )
        with _connect(self.url) as database, database.transaction(force_rollback=True):
            for table in self._existing(database):
                database.execute(f"DELETE FROM {self._name(table)} WHERE false")
            database.execute(f"CREATE UNLOGGED TABLE {self._name(f'check_{database.info.backend_pid}')} ()")

    def deliver(self, run: Entry) -> None:
        frames, suffix = {name: run.frame(name) for name in tables_of(run)}, run.name.rpartition("-")[2]
        stages = {name: self._name(f"{name}_{suffix}") for name in (*frames, _PARTS)}
        with _connect(self.url) as database:
            database.execute("SELECT pg_advisory_lock(hashtext(%s))", [self.prefix])  # Until we disconnect.
            self._drop_stages(database)
            try:
                self._create_stage(
                    database, stages[_PARTS], "stage text, part int, PRIMARY KEY (stage, part)"
                )
                for name, frame in frames.items():
                    self._create_stage(database, stages[name], _definition(_columns(frame)))
                    in_tasks(_as_cells(frame), partial(_copy, self.url, stages[name], stages[_PARTS]))
                with database.transaction():
                    existing = self._existing(database)
                    for name in existing:
                        database.execute(f"DELETE FROM {self._name(name)}")
                    for name, frame in frames.items():
                        if (
                            rows := self._fill(
                                database, name, _columns(frame), stages[name], name in existing
                            )
                        ) != run.manifest["rows"][name]:
                            raise RuntimeError(f"Only {rows:,} rows of {name} arrived, so the old ones stay.")
            finally:
                if not database.broken:
                    self._drop_stages(database)
            database.execute(f"ANALYZE {', '.join(map(self._name, frames))}")

    def _fill(self, database: Any, name: str, columns: dict[str, str], stage: str, exists: bool) -> int:
        table = self._name(name)
        if exists:
            _match_columns(database, table, columns)
        else:
            database.execute(f"CREATE TABLE {table} ({_definition(columns)})")
            _comment(database, table, self.owner)
        rows = database.execute(f"INSERT INTO {table} ({_listed(columns)}) SELECT * FROM {stage}").rowcount
        if KEYS[name] in columns:
            index = self._name(f"{name}_lookup").rpartition(".")[2]
            database.execute(f'CREATE INDEX IF NOT EXISTS {index} ON {table} ("{KEYS[name]}")')
        return rows

    def _existing(self, database: Any) -> list[str]:
        """List which of the tables are there, and refuse any that is not ours."""
        query, found = "SELECT obj_description(oid, 'pg_class') FROM pg_class WHERE oid = to_regclass(%s)", []
        for name in KEYS:
            for (mark,) in database.execute(query, [self._name(name)]).fetchall():
                self.require_ours(self.prefix + name, mark)
                found.append(name)
        return found

    def _create_stage(self, database: Any, table: str, definition: str) -> None:
        with database.transaction():
            database.execute(
                f"CREATE UNLOGGED TABLE {table} ({definition}) WITH (autovacuum_enabled = false)"
            )
            _comment(database, table, self._stage_mark)

    def _drop_stages(self, database: Any) -> None:
        """Drop those of this delivery, or of one that died."""
        query = "SELECT oid::regclass::text FROM pg_class WHERE obj_description(oid, 'pg_class') = %s"
        for (table,) in database.execute(query, [self._stage_mark]).fetchall():
            database.execute(f"DROP TABLE {table}")

    @property
    def _stage_mark(self) -> str:
        return f"{self.owner}, on its way to {self.prefix}"

    def _name(self, table: str) -> str:
        return ".".join(f'"{part}"' for part in (self.prefix + table).split("."))


def _connect(url: str) -> Any:
    import psycopg  # It is an extra.

    return psycopg.connect(url, autocommit=True, connect_timeout=20, client_encoding="UTF8")


def _copy(url: str, stage: str, parts: str, batches: Batches) -> int:
    """Load one partition, unless an earlier attempt at this task has."""
    task, options = TaskContext.get(), pyarrow.csv.WriteOptions(include_header=False)
    assert task is not None
    with _connect(url) as database, database.transaction():
        claim = f"INSERT INTO {parts} VALUES (%s, %s) ON CONFLICT DO NOTHING"
        if database.execute(claim, [stage, task.partitionId()]).rowcount:
            with database.cursor().copy(f"COPY {stage} FROM STDIN (FORMAT csv)") as copy:
                for batch in batches:
                    pyarrow.csv.write_csv(batch, text := io.BytesIO(), options)
                    copy.write(text.getvalue())
    return 0


def _columns(frame: DataFrame) -> dict[str, str]:
    def name_of(kind: DataType) -> str:
        if isinstance(kind, StructType | DecimalType):
            return "jsonb" if isinstance(kind, StructType) else "numeric"
        return _TYPES.get(kind.simpleString(), "text")

    return {field.name: name_of(field.dataType) for field in frame.schema}


def _as_cells(frame: DataFrame) -> DataFrame:
    for field in frame.schema:
        if isinstance(field.dataType, StructType | BinaryType):
            as_text = F.hex if isinstance(field.dataType, BinaryType) else F.to_json
            frame = frame.withColumn(field.name, as_text(field.name))
    return frame


def _match_columns(database: Any, table: str, columns: dict[str, str]) -> None:
    """Give an emptied table the columns that it lacks. One that the run lacks stays, and holds nulls."""
    query = "SELECT attname, atttypid::regtype::text FROM pg_attribute WHERE attrelid = %s::regclass"
    present = dict(database.execute(query, [table]).fetchall())
    for name, kind in columns.items():
        if name not in present:
            database.execute(f'ALTER TABLE {table} ADD "{name}" {kind}')
        elif present[name] != kind:
            database.execute(f'ALTER TABLE {table} ALTER "{name}" TYPE {kind} USING NULL')


def _comment(database: Any, table: str, text: str) -> None:
    from psycopg import sql

    database.execute(sql.SQL("COMMENT ON TABLE {} IS {}").format(sql.SQL(table), text))


def _definition(columns: dict[str, str]) -> str:
    return ", ".join(f'"{name}" {kind}' for name, kind in columns.items())


def _listed(names: Any) -> str:
    return ", ".join(f'"{name}"' for name in names)
