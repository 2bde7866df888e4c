"""`[deliver.catalog]`: external tables on the run's own files, so that a switch is one change of location."""

import re
import uuid

import pyarrow as pa
from pyspark.sql.types import StructType

from recs_core.errors import InputError, StoreError, first_line
from recs_core.inputs.table import backticked
from recs_core.sinks.changes import Changes
from recs_core.sinks.sink import Sink
from recs_core.sinks.tables import possible_tables, tables_to_export
from recs_core.spark.gateway import SPARK_ERRORS
from recs_core.spark.runtimes import analysed
from recs_core.storage.entries import Entry
from recs_core.storage.layout import NAMED_LISTS_PREFIX
from recs_core.storage.location import Location

_PREFIX = re.compile(r"([\w-]+\.)??(\w+\.)?\w*", re.ASCII)  # [catalog.][database.]start of a table's name


class CatalogTables(Sink):
    """Tables that any engine on the same metastore can read."""

    setting = "deliver.catalog"

    def check(self) -> None:
        """Raise an `InputError` before the fit if an export to the catalog could not work.

        This checks the `prefix` of the tables' names, the output path and the existing tables, and then
        creates and drops a table of one row.
        """
        if not _PREFIX.fullmatch(self.prefix):
            raise InputError(
                f"{self.setting}.prefix takes letters, digits and underscores, after any database: such as "
                f"{self.setting}.prefix = 'recs_'."
            )
        trial_table = f"check_{uuid.uuid4().hex[:12]}"
        trial_folder = self.output_folder / self.model_name / f".{trial_table}"
        has_glob_characters = trial_folder.escaped_uri != trial_folder.uri
        if has_glob_characters:
            raise InputError(
                f"Spark reads a table's location as a glob, so for [{self.setting}], output.path cannot hold "
                "any of [ ] { } * ? \\"
            )
        try:
            self._require_database()
            self._existing_tables()  # This refuses another owner's tables.
            self._try_a_table(trial_table, trial_folder)
        except SPARK_ERRORS as error:
            raise StoreError(
                f"[{self.setting}] cannot make an external Parquet table: {first_line(error)}"
            ) from None

    def export(self, run: Entry, changes: Changes) -> str:
        """Make the catalog's external tables show this run, with no copying of rows.

        A table whose columns are unchanged is pointed to the run's files, in one step. The other tables are
        dropped, and created anew if the run has them.
        """
        existing = self._existing_tables()
        frames = {table: run.frame(table) for table in tables_to_export(run)}
        movable = [
            table
            for table in existing
            if table in frames and self.spark.table(self._sql_name(table)).dtypes == frames[table].dtypes
        ]
        for table in movable:
            self._set_location(table, run.folder / table)
        for table in existing:
            if table not in movable:
                self.spark.sql(f"DROP TABLE {self._sql_name(table)}")  # An external table's files stay.
        for table, frame in frames.items():
            if table not in movable:
                self._create(table, run.folder / table, frame.schema)
        return "the run's location"

    def _require_database(self) -> None:
        """Refuse a prefix that names a database which does not exist."""
        # The prefix may be `database.start_`. Any table's full name shows that part, if there is one.
        database, _, _ = self._sql_name("any_table").rpartition(".")
        if database and not self.spark.catalog.databaseExists(database):
            raise InputError(
                f"{self.setting}.prefix = {self.prefix!r}: create the database {database} first."
            )

    def _try_a_table(self, table: str, folder: Location) -> None:
        """Try what an export does: create a table in `folder` and set its location. Then remove both."""
        try:
            folder.write_table(pa.table({"id": [0]}))
            self._create(table, folder, StructType().add("id", "long"))
            self._set_location(table, folder)
        finally:
            self.spark.sql(f"DROP TABLE IF EXISTS {self._sql_name(table)}")
            folder.delete()

    def _create(self, table: str, folder: Location, schema: StructType) -> None:
        """Create an external table on the Parquet files in `folder`.

        Its description is the owner mark, a text by which later exports know that they may replace the table.
        """
        created = self.spark.catalog.createTable(
            self._sql_name(table),
            path=folder.uri,
            source="parquet",
            schema=schema,
            description=self.owner_mark,
        )
        analysed(created)  # This asks for the table's schema, so an unreadable table raises here.

    def _set_location(self, table: str, folder: Location) -> None:
        """Point an existing table to the files in `folder`."""
        self.spark.sql(f"ALTER TABLE {self._sql_name(table)} SET LOCATION {_string_literal(folder.uri)}")
        self.spark.catalog.refreshTable(self._sql_name(table))

    def _existing_tables(self) -> list[str]:
        """List the exported tables that the catalog has, without their prefix. Refuse another owner's.

        This job's own have its mark, a text with its output folder, as their description.
        """
        catalog = self.spark.catalog
        tables = possible_tables([*self.named_list_tables, *self._marked_list_tables()])
        existing = [table for table in tables if catalog.tableExists(self._sql_name(table))]
        for table in existing:
            details = catalog.getTable(self._sql_name(table))
            # Dropping a managed table would delete its files, so such a table never counts as this job's.
            mark = details.description if details.tableType == "EXTERNAL" else None
            self.require_owner_mark(self.prefix + table, mark)
        return existing

    def _marked_list_tables(self) -> list[str]:
        """List the tables of named lists that have this job's mark, whether or not those are still set."""
        database, _, _ = self._sql_name("any_table").rpartition(".")
        _, _, start_of_name = self.prefix.rpartition(".")
        tables = self.spark.catalog.listTables(database or None, f"{start_of_name}{NAMED_LISTS_PREFIX}*")
        return [table.name[len(start_of_name) :] for table in tables if table.description == self.owner_mark]

    def _sql_name(self, table: str) -> str:
        """Return the prefixed and quoted name of a run's table, such as `shop`.`recs_fallback`."""
        parts = (self.prefix + table).split(".")
        return ".".join(backticked(part) for part in parts)


def _string_literal(text: str) -> str:
    """Quote text for Spark SQL. Quotes, backslashes and a variable's $ become Unicode escapes."""
    escaped = re.sub(r"['\\$]", lambda match: f"\\u{ord(match.group()):04x}", text)
    return f"'{escaped}'"
