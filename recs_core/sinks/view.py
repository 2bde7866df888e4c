"""`output.table`: a view in the catalog that follows the latest run's recommendations."""

import re

from pyspark.errors import AnalysisException

from recs_core.errors import InputError, first_line
from recs_core.inputs.table import backticked
from recs_core.sinks.sink import Sink
from recs_core.storage.entries import Entry
from recs_core.storage.location import Location


class CatalogView(Sink):
    """A view that reads the run's own files."""

    key = "output.table"

    def check(self) -> None:
        table = str(self.settings.output.table)
        if not re.fullmatch(r"([\w-]+\.)??(\w+\.)?\w+", table.replace("{model}", "x"), re.ASCII):
            mended = re.sub(r"[^\w.{}]", "_", table, flags=re.ASCII)
            raise InputError(
                f"A view's name takes letters, digits and underscores. Set output.table = {mended!r}."
            )
        database, catalog = self._name.rpartition(".")[0], self.spark.catalog
        try:
            if database and not catalog.databaseExists(database):
                raise InputError(f"output.table = {table!r}: create the database {database} first.")
            if catalog.tableExists(self._name) and not self._is_ours():
                raise InputError(
                    f"output.table: {self._name} exists, and is no view of the runs in {self._output}. "
                    "Choose another name, or drop it first."
                )
        except AnalysisException as error:
            raise InputError(f"output.table = {table!r}: {first_line(error)}") from None

    def deliver(self, run: Entry) -> None:
        files = backticked((run.folder / "recommendations").literal)
        # Spark's Hive catalog replaces a view by dropping it, so a reader could find none.
        verb = "ALTER" if self.spark.catalog.tableExists(self._name) else "CREATE"
        self.spark.sql(f"{verb} VIEW {self._name} AS SELECT * FROM parquet.{files}")

    def _is_ours(self) -> bool:
        details = self.spark.sql(f"DESCRIBE TABLE EXTENDED {self._name}").collect()
        query = next((row[1] for row in details if row[0] == "View Text"), "")
        output = re.escape(backticked(self._output.literal.rstrip("/"))[:-1])
        return bool(re.fullmatch(rf"SELECT \* FROM parquet\.{output}/\w+/runs/[^/]+/recommendations`", query))

    @property
    def _output(self) -> Location:
        return Location.of(self.spark, self.settings.output.path, "output.path")

    @property
    def _name(self) -> str:
        table = str(self.settings.output.table).replace("{model}", self.model_name)
        return ".".join(map(backticked, table.split(".")))
