"""`[deliver.postgres]`: plain tables, whose rows are replaced in one transaction.

Workers first copy the run into *staging tables*. Swapping those in by name would be quicker than copying
their rows. But a swap waits for every open reader and then blocks the others, shows no rows to an older
snapshot, and loses the shop's own grants, views and indexes.

The table `run` names the run that the others show. If that is the previous run, only the changed lists are
staged and replaced.
"""

import re
from functools import partial
from typing import NamedTuple

from recs_core.columns import RANK
from recs_core.errors import InputError
from recs_core.sinks.changes import Changes, TableChanges, describe_export
from recs_core.sinks.postgres_copy import Connection, connect, copy_partition, postgres_type, with_csv_types
from recs_core.sinks.server import ServerSink, load_partitions
from recs_core.sinks.tables import lookup_column, possible_tables, tables_to_export
from recs_core.storage.entries import Entry

ColumnTypes = dict[str, str]  # Column name -> its type in Postgres.

_RUN_TABLE = "run"  # After the prefix: the table whose one row says which run the other tables show.
_MAX_WRITERS = 4  # A connection for each task of a cluster could lock the shop out of its database.
_NO_LIMIT = -1
_MAX_PREFIX_LENGTH = 30  # Postgres silently cuts a name at 63 bytes.
_MAX_TABLE_NAME_LENGTH = 56  # The names of its index and its staging table have 7 more characters.
# A prefix is [schema.]start of a name.
_PREFIX = re.compile(rf"([\w-]{{1,63}}\.)?[\w-]{{0,{_MAX_PREFIX_LENGTH}}}", re.ASCII)


class _StagedTable(NamedTuple):
    """A table of the run whose rows are in a staging table."""

    name: str  # In the run, such as "recommendations".
    staging_table: str  # Quoted for SQL.
    columns: ColumnTypes
    row_count: int  # Of the whole table, by the run's manifest.
    is_whole: bool  # Otherwise the staging table has only the changed rows, which changes.py describes.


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
        connect(url).close()

    def check_permissions(self) -> None:
        """Before the fit, check the prefix of the tables' names, and the database user's rights.

        This tries to delete rows and to create a table, and rolls that back.
        """
        if not _PREFIX.fullmatch(self.prefix):
            raise InputError(
                f"{self.setting}.prefix takes up to {_MAX_PREFIX_LENGTH} letters, digits and underscores, "
                f"after any schema: such as {self.setting}.prefix = 'recs_'."
            )
        _, _, start_of_name = self.prefix.rpartition(".")
        for table in self.named_list_tables:
            if len(start_of_name + table) > _MAX_TABLE_NAME_LENGTH:
                raise InputError(
                    f"[{self.setting}]: the name {start_of_name + table} has over {_MAX_TABLE_NAME_LENGTH} "
                    "characters. Shorten the prefix, or the list's name."
                )
        with connect(self.url) as database, database.transaction(force_rollback=True):
            _writer_count(database)
            for table in self._existing_tables(database):
                _allow_change_capture(database, self._sql_name(table))
                database.execute(f"DELETE FROM {self._sql_name(table)} WHERE false")
            trial_table = self._sql_name(f"check_{database.info.backend_pid}")
            database.execute(f"CREATE UNLOGGED TABLE {trial_table} ()")

    def export(self, run: Entry, changes: Changes) -> str:
        """Load the run, or its changed lists, into staging tables, and switch readers over."""
        with connect(self.url) as database:
            # This connection waits idle while the workers load. Postgres has the setting since version 14.
            database.execute(
                "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'"
            )
            # One job at a time exports under a prefix. The lock lasts until the connection closes.
            database.execute("SELECT pg_advisory_lock(hashtext(%s))", [self.prefix])
            # A job that died may have left some.
            self._drop_staging_tables(database)
            changes_by_table = self._usable_changes(database, changes)
            try:
                staged_tables = self._stage(database, run, changes_by_table)
                self._switch(database, run, staged_tables)
            finally:
                if not database.broken:
                    self._drop_staging_tables(database)
            for staged in staged_tables:
                if staged.is_whole:  # A few changed lists leave the planner's figures as good as they were.
                    database.execute(f"ANALYZE {self._sql_name(staged.name)}")
        return describe_export(changes_by_table)

    def _usable_changes(self, database: Connection, changes: Changes) -> dict[str, TableChanges]:
        """Return the changes of those tables that still have the previous run's rows, by the table's name."""
        existing = self._existing_tables(database)
        if _RUN_TABLE not in existing:
            return {}
        [shown_run] = database.execute(f"SELECT max(run) FROM {self._sql_name(_RUN_TABLE)}").fetchone()
        return {
            table: table_changes
            for table, table_changes in changes.since(shown_run).items()
            if table in existing and self._row_count(database, table) == table_changes.previous.count()
        }

    def _stage(
        self, database: Connection, run: Entry, changes: dict[str, TableChanges]
    ) -> list[_StagedTable]:
        """Have the workers copy each of the run's tables into a staging table of its own.

        A staging table is a temporary copy that readers never see. Of a table in `changes`, only the changed
        rows are copied.
        """
        _, _, run_suffix = run.name.rpartition("-")  # The random end of the run's name.
        # This table records which partitions are loaded, so that a task that runs twice loads its rows once.
        progress_table = self._sql_name(f"parts_{run_suffix}")
        self._create_staging_table(
            database, progress_table, "stage text, part int, PRIMARY KEY (stage, part)"
        )

        writer_count = _writer_count(database)
        staged_tables = []
        for table in tables_to_export(run):
            is_whole = table not in changes
            frame = run.frame(table) if is_whole else changes[table].rows
            staging_table = self._sql_name(f"{table}_{run_suffix}")
            columns = {field.name: postgres_type(field.dataType) for field in frame.schema}
            self._create_staging_table(database, staging_table, _column_definitions(columns))
            load = partial(copy_partition, self.url, staging_table, progress_table)
            load_partitions(with_csv_types(frame).coalesce(writer_count), load)
            row_count = run.manifest["rows"][table]
            staged_tables.append(_StagedTable(table, staging_table, columns, row_count, is_whole))
        return staged_tables

    def _switch(self, database: Connection, run: Entry, staged_tables: list[_StagedTable]) -> None:
        """In one transaction, make readers see the new run, whose rows wait in staging tables.

        A table of this job's that the run lacks is emptied. Raises, and changes nothing, if rows are missing.
        """
        partly_replaced = {staged.name for staged in staged_tables if not staged.is_whole}
        with database.transaction():
            existing = self._existing_tables(database)
            for table in existing:
                _allow_change_capture(database, self._sql_name(table))
                if table not in partly_replaced:
                    database.execute(f"DELETE FROM {self._sql_name(table)}")

            for staged in staged_tables:
                if staged.name not in existing:
                    self._create_table(database, staged.name, _column_definitions(staged.columns))
                elif staged.is_whole:
                    _update_columns(database, self._sql_name(staged.name), staged.columns)
                else:
                    self._delete_changed_lists(database, staged)
                self._fill(database, staged)

            if _RUN_TABLE not in existing:
                self._create_table(database, _RUN_TABLE, "run text PRIMARY KEY, period text")
            record = f"INSERT INTO {self._sql_name(_RUN_TABLE)} (run, period) VALUES (%s, %s)"
            database.execute(record, [run.name, run.manifest["period"]])

    def _create_table(self, database: Connection, table: str, definitions: str) -> None:
        """Create a table for readers. Its comment is the owner mark, by which later exports may change it."""
        database.execute(f"CREATE TABLE {self._sql_name(table)} ({definitions})")
        _set_comment(database, self._sql_name(table), self.owner_mark)

    def _delete_changed_lists(self, database: Connection, staged: _StagedTable) -> None:
        """Delete from the readers' table each list whose key, such as its user, is in the staging table."""
        key = lookup_column(staged.name)
        # Without figures on the staging table, the planner would not know to use the index.
        database.execute(f'ANALYZE {staged.staging_table} ("{key}")')
        staged_keys = f'SELECT "{key}" FROM {staged.staging_table}'
        database.execute(f'DELETE FROM {self._sql_name(staged.name)} WHERE "{key}" IN ({staged_keys})')

    def _fill(self, database: Connection, staged: _StagedTable) -> None:
        """Copy the staged rows into the readers' table, and index it. Raise if rows are missing."""
        sql_name = self._sql_name(staged.name)
        column_names = ", ".join(f'"{name}"' for name in staged.columns)
        # A row without a rank stands for a list that is gone.
        staged_rows = f'SELECT * FROM {staged.staging_table} WHERE "{RANK}" IS NOT NULL'
        inserted_count = database.execute(f"INSERT INTO {sql_name} ({column_names}) {staged_rows}").rowcount

        # The column by which a shop looks a list up, such as the user.
        key = lookup_column(staged.name)
        # The fallback, the list for unknown visitors, has its lookup column only if there are markets.
        if key in staged.columns:
            index = self._sql_name(f"{staged.name}_lookup")
            # IF NOT EXISTS would not do, since it needs the table's owner even if the index exists.
            if database.execute("SELECT to_regclass(%s)", [index]).fetchone() == (None,):
                _, _, index_without_schema = index.rpartition(".")
                database.execute(f'CREATE INDEX {index_without_schema} ON {sql_name} ("{key}")')

        row_count = inserted_count if staged.is_whole else self._row_count(database, staged.name)
        if row_count != staged.row_count:
            raise RuntimeError(
                f"{staged.name} would have {row_count:,} of {staged.row_count:,} rows, so the old ones stay."
            )

    def _row_count(self, database: Connection, table: str) -> int:
        [row_count] = database.execute(f"SELECT count(*) FROM {self._sql_name(table)}").fetchone()
        return row_count

    def _existing_tables(self, database: Connection) -> list[str]:
        """List this job's tables in the database, without their prefix. Refuse another owner's.

        They are the tables of lists and the table `run`. This job's own have its mark, a text with its output
        folder, as their comment.
        """
        comment_query = "SELECT obj_description(oid, 'pg_class') FROM pg_class WHERE oid = to_regclass(%s)"
        existing = []
        for table in (
            *possible_tables([*self.named_list_tables, *self._marked_tables(database)]),
            _RUN_TABLE,
        ):
            row = database.execute(comment_query, [self._sql_name(table)]).fetchone()
            if row is not None:
                [comment] = row
                self.require_owner_mark(self.prefix + table, comment)
                existing.append(table)
        return existing

    def _marked_tables(self, database: Connection) -> list[str]:
        """List the tables with this job's prefix and mark, even those of lists that are no longer set."""
        query = "SELECT relname FROM pg_class WHERE obj_description(oid, 'pg_class') = %s"
        _, _, start_of_name = self.prefix.rpartition(".")
        names = [name for (name,) in database.execute(query, [self.owner_mark])]
        return [name.removeprefix(start_of_name) for name in names if name.startswith(start_of_name)]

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
