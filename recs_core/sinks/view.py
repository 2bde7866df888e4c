"""`output.table`: a view in the catalog that follows the latest run's recommendations."""

from pyspark.errors import AnalysisException

from recs_core.data.table import backticked
from recs_core.errors import InputError, first_line
from recs_core.sinks.sink import Sink
from recs_core.store.entries import Entry


class CatalogView(Sink):
    """A view that reads the run's own files."""

    def is_wanted(self) -> bool:
        if not (table := self.settings.output.table):
            return False
        database, catalog = self._name.rpartition(".")[0], self.spark.catalog
        try:
            if database and not catalog.databaseExists(database):
                raise InputError(f"output.table = {table!r}: create the database {database} first.")
            if catalog.tableExists(self._name) and catalog.getTable(self._name).tableType != "VIEW":
                raise InputError(
                    f"output.table: {self._name} is a table with data of its own. Choose another name."
                )
        except AnalysisException as error:
            raise InputError(f"output.table = {table!r}: {first_line(error)}") from None
        return True

    def deliver(self, run: Entry) -> None:
        files = backticked((run.folder / "recommendations").uri)
        # Spark's Hive catalog replaces a view by dropping it, so a reader could find none.
        verb = "ALTER" if self.spark.catalog.tableExists(self._name) else "CREATE"
        self.spark.sql(f"{verb} VIEW {self._name} AS SELECT * FROM parquet.{files}")

    @property
    def _name(self) -> str:
        table = str(self.settings.output.table).replace("{model}", self.model_name)
        return ".".join(map(backticked, table.split(".")))
