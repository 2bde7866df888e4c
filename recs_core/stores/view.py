"""`output.table`: a view in the catalog that follows the latest run's recommendations."""

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from recs_core.errors import InputError, first_line
from recs_core.settings import OutputSettings
from recs_core.stores.runs import Run


def check_view(spark: SparkSession, output: OutputSettings, model: str) -> None:
    """Before the work, so that a run is not published without its view."""
    if not output.table:
        return
    name = _name(output.table, model)
    database, catalog = name.rpartition(".")[0], spark.catalog
    try:
        if database and not catalog.databaseExists(database):
            raise InputError(f"output.table = {output.table!r}: create the database {database} first.")
        if catalog.tableExists(name) and catalog.getTable(name).tableType != "VIEW":
            raise InputError(f"output.table: {name} is a table with data of its own. Choose another name.")
    except AnalysisException as error:
        raise InputError(f"output.table = {output.table!r}: {first_line(error)}") from None


def point_view(spark: SparkSession, output: OutputSettings, model: str, run: Run) -> None:
    if output.table:
        name, files = _name(output.table, model), _quoted((run._folder / "recommendations").uri)
        # Spark's Hive catalog replaces a view by dropping it, so a reader could find none.
        verb = "ALTER" if spark.catalog.tableExists(name) else "CREATE"
        spark.sql(f"{verb} VIEW {name} AS SELECT * FROM parquet.{files}")


def _name(table: str, model: str) -> str:
    return ".".join(map(_quoted, table.replace("{model}", model).split(".")))


def _quoted(text: str) -> str:
    return "`" + text.replace("`", "``") + "`"
