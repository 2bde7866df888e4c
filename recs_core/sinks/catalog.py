"""`[deliver.catalog]`: external tables on the run's own files, so that a switch is one change of location."""

import re
import uuid

import pyarrow as pa
from pyspark.sql.types import StructType

from recs_core.errors import InputError, first_line
from recs_core.inputs.table import backticked
from recs_core.sinks.sink import KEYS, Sink, tables_of
from recs_core.spark.gateway import SPARK_ERRORS
from recs_core.spark.runtimes import analysed
from recs_core.storage.entries import Entry
from recs_core.storage.location import Location


class CatalogTables(Sink):
    """Tables that any engine on the same metastore can read."""

    key = "deliver.catalog"

    def check(self) -> None:
        if not re.fullmatch(r"([\w-]+\.)??(\w+\.)?\w*", self.prefix, re.ASCII):
            raise InputError(
                f"{self.key}.prefix takes letters, digits and underscores, after any database: such as "
                f"{self.key}.prefix = 'recs_'."
            )
        database, trial = self._name("x").rpartition(".")[0], f"check_{uuid.uuid4().hex[:12]}"
        folder = (
            Location.of(self.spark, self.settings.output.path, "output.path") / self.model_name / f".{trial}"
        )
        if folder.literal != folder.uri:
            raise InputError(
                f"Spark reads a table's location as a glob, so for [{self.key}], output.path cannot hold "
                "any of [ ] { } * ? \\"
            )
        try:
            if database and not self.spark.catalog.databaseExists(database):
                raise InputError(
                    f"{self.key}.prefix = {self.prefix!r}: create the database {database} first."
                )
            self._existing()
            try:
                folder.write_table(pa.table({"id": [0]}))
                self._create(trial, folder, StructType().add("id", "long"))
                self._move(trial, folder)
            finally:
                self.spark.sql(f"DROP TABLE IF EXISTS {self._name(trial)}")
                folder.delete()
        except SPARK_ERRORS as error:
            raise InputError(
                f"[{self.key}] cannot make an external Parquet table: {first_line(error)}"
            ) from None

    def deliver(self, run: Entry) -> None:
        existing, schemas = self._existing(), {name: run.frame(name).schema for name in tables_of(run)}
        kept = [
            x
            for x in existing
            if x in schemas and self.spark.table(self._name(x)).dtypes == run.frame(x).dtypes
        ]
        for name in kept:
            self._move(name, run.folder / name)
        for name in (name for name in existing if name not in kept):
            self.spark.sql(f"DROP TABLE {self._name(name)}")  # It is external, so its files stay.
        for name in (name for name in schemas if name not in kept):
            self._create(name, run.folder / name, schemas[name])

    def _create(self, table: str, folder: Location, schema: StructType) -> None:
        analysed(self.spark.catalog.createTable(self._name(table), folder.uri, "parquet", schema, self.owner))

    def _move(self, table: str, folder: Location) -> None:
        escaped = re.sub(r"['\\$]", lambda found: f"\\u{ord(found[0]):04x}", folder.uri)
        self.spark.sql(f"ALTER TABLE {self._name(table)} SET LOCATION '{escaped}'")
        self.spark.catalog.refreshTable(self._name(table))

    def _existing(self) -> list[str]:
        """List which of the tables are there, and refuse any that is not ours."""
        found = [name for name in KEYS if self.spark.catalog.tableExists(self._name(name))]
        for name in found:
            table = self.spark.catalog.getTable(self._name(name))
            self.require_ours(
                self.prefix + name, table.description if table.tableType == "EXTERNAL" else None
            )
        return found

    def _name(self, table: str) -> str:
        return ".".join(map(backticked, (self.prefix + table).split(".")))
