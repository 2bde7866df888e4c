"""`[deliver.postgres]`: plain tables, whose rows are all replaced in one transaction.

Workers first copy the run into *staging tables*. Swapping those in by name would be quicker than copying
their rows. But a swap waits for every open reader and then blocks the others, shows no rows to an older
snapshot, and loses the shop's own grants, views and indexes.
"""

import io
import re
from functools import partial
from typing import Any, NamedTuple

import pyarrow.csv
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, DataType, DecimalType, StructType

from recs_core.errors import InputError
from recs_core.sinks.server import Partition, ServerSink, load_partitions
from recs_core.sinks.sink import LOOKUP_COLUMNS, tables_to_export
from recs_core.storage.entries import Entry

Connection = Any  # A `psycopg.Connection`. The package is optional, so it is imported only where it is used.
ColumnTypes = dict[str, str]  # Column name -> its type in Postgres.

# Spark's simple types as Postgres names them. Any other becomes text.
_POSTGRES_TYPES = {
    "bigint": "bigint",
    "int": "integer",
    "smallint": "smallint",
    "tinyint": "smallint",
    "float": "real",
}
_MAX_WRITERS = 4  # A connection for each task of a cluster could lock the shop out of its database.
_NO_LIMIT = -1
_MAX_PREFIX_LENGTH = 30  # Postgres silently cuts a name at 63 bytes.
_PREFIX = re.compile(
    rf"([\w-]{{1,63}}\.)?[\w-]{{0,{_MAX_PREFIX_LENGTH}}}", re.ASCII
)  # [schema.]start of a name


class _StagedTable(NamedTuple):
    """A table of the run whose rows are in a staging table."""

    name: str  # In the run, such as "recommendations".
    staging_table: str  # Quoted for SQL.
    columns: ColumnTypes
    row_count: int  # By the run's manifest.


class Postgres(ServerSink):
    """A table for each of the run's tables, with an index for looking up a list."""

    setting = "deliver.postgres"
    client_package = "psycopg"
    url_schemes = ("postgresql", "postgres")

    @staticmethod
    def parse_url(url: str) -> None:
        """Have libpq parse the URL, and raise if it cannot."""
        from psycopg.conninfo import conninfo_to_dict

        conninfo_to_dict(url)

    @staticmethod
    def ping(url: str) -> None:
        """Connect to Postgres and disconnect, to show that this machine can. Raises if it cannot."""
        _connect(url).close()

    def check_permissions(self) -> None:
        """Before the fit, check the prefix of the tables' names, and the database user's rights.

        This tries to delete rows and to create a table, and rolls that back.
        """
        if not _PREFIX.fullmatch(self.prefix):
            raise InputError(
                f"{self.setting}.prefix takes up to {_MAX_PREFIX_LENGTH} letters, digits and underscores, "
                f"after any schema: such as {self.setting}.prefix = 'recs_'."
            )
        with _connect(self.url) as database, database.transaction(force_rollback=True):
            _writer_count(database)
            for table in self._existing_tables(database):
                _allow_change_capture(database, self._sql_name(table))
                database.execute(f"DELETE FROM {self._sql_name(table)} WHERE false")
            trial_table = self._sql_name(f"check_{database.info.backend_pid}")
            database.execute(f"CREATE UNLOGGED TABLE {trial_table} ()")

    def export(self, run: Entry) -> None:
        """Load the run into staging tables, and replace the rows that readers see with the staged rows."""
        frames = {table: run.frame(table) for table in tables_to_export(run)}
        with _connect(self.url) as database:
            # This connection waits idle while the workers load. Postgres has the setting since version 14.
            database.execute(
                "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'"
            )
            # One job at a time exports under a prefix. The lock lasts until the connection closes.
            database.execute("SELECT pg_advisory_lock(hashtext(%s))", [self.prefix])
            # A job that died may have left some.
            self._drop_staging_tables(database)
            try:
                staged_tables = self._stage(database, run, frames)
                self._switch(database, staged_tables)
            finally:
                if not database.broken:
                    self._drop_staging_tables(database)
            database.execute(f"ANALYZE {', '.join(self._sql_name(table) for table in frames)}")

    def _stage(self, database: Connection, run: Entry, frames: dict[str, DataFrame]) -> list[_StagedTable]:
        """Have the workers copy each of the run's `frames` into a staging table of its own.

        A staging table is a temporary copy that readers never see. `frames` are by the name of the run's
        table.
        """
        _, _, run_suffix = run.name.rpartition("-")  # The random end of the run's name.
        # This table records which partitions are loaded, so that a task that runs twice loads its rows once.
        progress_table = self._sql_name(f"parts_{run_suffix}")
        self._create_staging_table(
            database, progress_table, "stage text, part int, PRIMARY KEY (stage, part)"
        )

        writer_count = _writer_count(database)
        staged_tables = []
        for table, frame in frames.items():
            staging_table = self._sql_name(f"{table}_{run_suffix}")
            columns = {field.name: _postgres_type(field.dataType) for field in frame.schema}
            self._create_staging_table(database, staging_table, _column_definitions(columns))
            copy_partition = partial(_copy_partition, self.url, staging_table, progress_table)
            load_partitions(_with_csv_types(frame).coalesce(writer_count), copy_partition)
            staged_tables.append(_StagedTable(table, staging_table, columns, run.manifest["rows"][table]))
        return staged_tables

    def _switch(self, database: Connection, staged_tables: list[_StagedTable]) -> None:
        """Make readers see the new run, whose rows wait in staging tables.

        One transaction empties all of this job's tables, and fills those that the run has. A new table gets
        the owner mark as its comment, by which later exports know that they may replace its rows.
        """
        with database.transaction():
            existing = self._existing_tables(database)
            for table in existing:
                _allow_change_capture(database, self._sql_name(table))
                database.execute(f"DELETE FROM {self._sql_name(table)}")
            for staged in staged_tables:
                sql_name = self._sql_name(staged.name)
                if staged.name in existing:
                    _update_columns(database, sql_name, staged.columns)
                else:
                    database.execute(f"CREATE TABLE {sql_name} ({_column_definitions(staged.columns)})")
                    _set_comment(database, sql_name, self.owner_mark)
                self._fill(database, staged)

    def _fill(self, database: Connection, staged: _StagedTable) -> None:
        """Copy the staged rows into the readers' emptied table, and index it. Raise if rows are missing."""
        sql_name = self._sql_name(staged.name)
        column_names = ", ".join(f'"{name}"' for name in staged.columns)
        insert = f"INSERT INTO {sql_name} ({column_names}) SELECT * FROM {staged.staging_table}"
        inserted_count = database.execute(insert).rowcount

        # The column by which a shop looks a list up, such as the user.
        lookup_column = LOOKUP_COLUMNS[staged.name]
        # The fallback, the list for unknown visitors, has its lookup column only if there are markets.
        if lookup_column in staged.columns:
            index = self._sql_name(f"{staged.name}_lookup")
            # IF NOT EXISTS would not do, since it needs the table's owner even if the index exists.
            if database.execute("SELECT to_regclass(%s)", [index]).fetchone() == (None,):
                _, _, index_without_schema = index.rpartition(".")
                database.execute(f'CREATE INDEX {index_without_schema} ON {sql_name} ("{lookup_column}")')

        if inserted_count != staged.row_count:
            raise RuntimeError(
                f"Only {inserted_count:,} rows of {staged.name} arrived, so the old ones stay."
            )

    def _existing_tables(self, database: Connection) -> list[str]:
        """List the exported tables that the database has, without their prefix. Refuse another owner's.

        `LOOKUP_COLUMNS` names all tables that a sink may get. This job's own have its mark, a text with its
        output folder, as their comment.
        """
        comment_query = "SELECT obj_description(oid, 'pg_class') FROM pg_class WHERE oid = to_regclass(%s)"
        existing = []
        for table in LOOKUP_COLUMNS:
            row = database.execute(comment_query, [self._sql_name(table)]).fetchone()
            if row is not None:
                [comment] = row
                self.require_owner_mark(self.prefix + table, comment)
                existing.append(table)
        return existing

    def _create_staging_table(self, database: Connection, sql_name: str, definitions: str) -> None:
        """Create a table that workers load before readers get its rows. `definitions` are its columns in SQL.

        The same transaction gives it the comment by which it is found and dropped, even after a crash. It is
        short-lived, so it needs neither the write-ahead log nor vacuuming.
        """
        with database.transaction():
            database.execute(
                f"CREATE UNLOGGED TABLE {sql_name} ({definitions}) WITH (autovacuum_enabled = false)"
            )
            _set_comment(database, sql_name, self._staging_mark)

    def _drop_staging_tables(self, database: Connection) -> None:
        """Drop the staging tables of this export, and those that a dead job has left.

        Those are the temporary tables that workers load. Each has this job's `_staging_mark` as its comment.
        """
        query = """
            SELECT oid::regclass::text FROM pg_class
            WHERE obj_description(oid, 'pg_class') = %s AND pg_has_role(relowner, 'USAGE')
        """
        for (sql_name,) in database.execute(query, [self._staging_mark]).fetchall():
            database.execute(f"DROP TABLE {sql_name}")

    @property
    def _staging_mark(self) -> str:
        """The comment on the temporary tables that this job's workers load, by which it finds them."""
        return f"{self.owner_mark}, on its way to {self.prefix}"

    def _sql_name(self, table: str) -> str:
        """Return the prefixed and quoted name of a table, such as "shop"."recs_fallback" with its quotes."""
        parts = (self.prefix + table).split(".")
        return ".".join(f'"{part}"' for part in parts)


def _connect(url: str) -> Connection:
    """Open a connection to Postgres. Outside a `transaction()`, each statement commits at once."""
    import psycopg  # The package is an optional extra.

    return psycopg.connect(url, autocommit=True, connect_timeout=20, client_encoding="UTF8")


def _writer_count(database: Connection) -> int:
    """Return how many workers may load at once: a few, and no more than the role's limit of connections."""
    [role_limit] = database.execute(
        "SELECT rolconnlimit FROM pg_roles WHERE rolname = session_user"
    ).fetchone()
    if role_limit == _NO_LIMIT:
        return _MAX_WRITERS
    if role_limit < 2:
        raise InputError("[deliver.postgres] needs a role with a CONNECTION LIMIT of 2 or more.")
    return min(role_limit - 1, _MAX_WRITERS)  # The driver holds one connection.


def _allow_change_capture(database: Connection, sql_name: str) -> None:
    """Give a table that a publication covers a replica identity, without which Postgres refuses a DELETE."""
    query = """
        SELECT 1 FROM pg_class
        JOIN pg_namespace ON pg_namespace.oid = relnamespace
        JOIN pg_publication_tables ON schemaname = nspname AND tablename = relname
        WHERE pg_class.oid = %s::regclass AND relreplident = 'd'
        AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)
    """
    if database.execute(query, [sql_name]).rowcount > 0:
        database.execute(f"ALTER TABLE {sql_name} REPLICA IDENTITY FULL")


def _copy_partition(url: str, staging_table: str, progress_table: str, partition: Partition) -> int:
    """On a worker, copy a partition into the staging table, unless an earlier attempt at this task has.

    Returns 0 as its count for `load_partitions`, since the driver counts the rows in the database.
    """
    task = TaskContext.get()
    assert task is not None
    csv_options = pyarrow.csv.WriteOptions(include_header=False)
    with _connect(url) as database, database.transaction():
        # `progress_table` has a unique row for each loaded partition. The row commits together with the copy,
        # so a retried or speculative task inserts nothing here and skips the copy.
        claim = f"INSERT INTO {progress_table} VALUES (%s, %s) ON CONFLICT DO NOTHING"
        is_first_attempt = database.execute(claim, [staging_table, task.partitionId()]).rowcount > 0
        if is_first_attempt:
            with database.cursor().copy(f"COPY {staging_table} FROM STDIN (FORMAT csv)") as copy:
                for record_batch in partition:
                    buffer = io.BytesIO()
                    pyarrow.csv.write_csv(record_batch, buffer, csv_options)
                    copy.write(buffer.getvalue())
    return 0


def _postgres_type(spark_type: DataType) -> str:
    """Return the type in Postgres of an exported column. Any type without a counterpart becomes text."""
    if isinstance(spark_type, StructType):
        return "jsonb"
    if isinstance(spark_type, DecimalType):
        return "numeric"
    return _POSTGRES_TYPES.get(spark_type.simpleString(), "text")


def _with_csv_types(frame: DataFrame) -> DataFrame:
    """Prepare a frame for COPY, which gets CSV: structs become JSON, and binary ids hexadecimal text."""
    for field in frame.schema:
        if isinstance(field.dataType, StructType):
            frame = frame.withColumn(field.name, F.to_json(field.name))
        elif isinstance(field.dataType, BinaryType):
            frame = frame.withColumn(field.name, F.hex(field.name))
    return frame


def _update_columns(database: Connection, sql_name: str, columns: ColumnTypes) -> None:
    """Give an emptied table these `columns` and types. Any other column stays, and holds nulls."""
    query = "SELECT attname, atttypid::regtype::text FROM pg_attribute WHERE attrelid = %s::regclass"
    existing_types = dict(database.execute(query, [sql_name]).fetchall())
    for name, column_type in columns.items():
        if name not in existing_types:
            database.execute(f'ALTER TABLE {sql_name} ADD "{name}" {column_type}')
        elif existing_types[name] != column_type:
            database.execute(f'ALTER TABLE {sql_name} ALTER "{name}" TYPE {column_type} USING NULL')


def _set_comment(database: Connection, sql_name: str, comment: str) -> None:
    """Set a table's comment. COMMENT takes no parameters, so the client quotes the text."""
    from psycopg import sql

    database.execute(sql.SQL("COMMENT ON TABLE {} IS {}").format(sql.SQL(sql_name), comment))


def _column_definitions(columns: ColumnTypes) -> str:
    """Return the columns as CREATE TABLE takes them, such as `"user" bigint, "score" real`."""
    return ", ".join(f'"{name}" {column_type}' for name, column_type in columns.items())
