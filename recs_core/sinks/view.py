"""`output.table`: a view in the catalog that follows the latest run's recommendations."""

import re

from pyspark.errors import AnalysisException

from recs_core.errors import InputError, first_line
from recs_core.inputs.table import backticked
from recs_core.sinks.changes import Changes
from recs_core.sinks.sink import Sink
from recs_core.storage.entries import Entry

_VIEW_NAME = re.compile(r"([\w-]+\.)??(\w+\.)?\w+", re.ASCII)  # [catalog.][database.]view


class CatalogView(Sink):
    """A view that reads the run's own files."""

    setting = "output.table"

    def check(self) -> None:
        """Check the view's name, that its database exists, and that nothing else has that name."""
        name = str(self.settings.output.table)
        # The name may have {model}, which stands for the model's name.
        if not _VIEW_NAME.fullmatch(name.replace("{model}", "model")):
            valid_name = re.sub(r"[^\w.{}]", "_", name, flags=re.ASCII)
            raise InputError(
                f"A view's name takes letters, digits and underscores. Set output.table = {valid_name!r}."
            )
        database, _, _ = self._sql_name.rpartition(".")
        try:
            if database and not self.spark.catalog.databaseExists(database):
                raise InputError(f"output.table = {name!r}: create the database {database} first.")
            # A view that an earlier export made is fine, since the next export only points it elsewhere.
            if self.spark.catalog.tableExists(self._sql_name) and not self._is_view_of_a_run():
                raise InputError(
                    f"output.table: {self._sql_name} exists, and is no view of the runs "
                    f"in {self.output_folder}. Choose another name, or drop it first."
                )
        except AnalysisException as error:
            raise InputError(f"output.table = {name!r}: {first_line(error)}") from None

    def export(self, run: Entry, changes: Changes) -> str:
        """Create the view on the run's recommendations, or point the existing view to them."""
        files = backticked((run.folder / "recommendations").escaped_uri)
        # Spark's Hive catalog does CREATE OR REPLACE by dropping the view, so a reader could find none.
        verb = "ALTER" if self.spark.catalog.tableExists(self._sql_name) else "CREATE"
        self.spark.sql(f"{verb} VIEW {self._sql_name} AS SELECT * FROM parquet.{files}")
        return "the run's location"

    def _is_view_of_a_run(self) -> bool:
        """Say whether the existing table is a view that `export` made, for any model in output.path."""
        details = self.spark.sql(f"DESCRIBE TABLE EXTENDED {self._sql_name}").collect()
        query = next((value for label, value, *_ in details if label == "View Text"), "")
        quoted_output = backticked(self.output_folder.escaped_uri.rstrip("/"))
        start_of_path = re.escape(quoted_output.removesuffix("`"))
        exported_query = rf"SELECT \* FROM parquet\.{start_of_path}/\w+/runs/[^/]+/recommendations`"
        return bool(re.fullmatch(exported_query, query))

    @property
    def _sql_name(self) -> str:
        """The view's quoted name, such as `shop`.`fire_lists`."""
        name = str(self.settings.output.table).replace("{model}", self.model_name)
        return ".".join(backticked(part) for part in name.split("."))
