"""The commands that act on published runs in place of making one: `--deliver` and `--rollback`."""

from pyspark.sql import SparkSession

from recs_core.config.settings import Settings
from recs_core.console import log
from recs_core.errors import InputError
from recs_core.runs.run_store import open_runs
from recs_core.sinks.registry import open_sinks
from recs_core.sinks.sink import export


def export_again(model_name: str, spark: SparkSession, settings: Settings) -> None:
    """Send the latest run to the sinks, with no new fit, as --deliver does after a failed export."""
    sinks = open_sinks(spark, settings, model_name)
    if not sinks:
        raise InputError("--deliver needs a destination: a table under [deliver], or output.table.")
    with open_runs(spark, settings.output, model_name) as runs:
        if runs.latest() is None:
            raise InputError(f"{runs.home} has no run to deliver. Run the job without --deliver.")
        # Yields the latest run, and again if another job moves the pointer during the export.
        for latest in runs.follow_pointer():
            export(sinks, latest)


def roll_back(model_name: str, spark: SparkSession, settings: Settings, run_name: str | None) -> None:
    """Point readers and the sinks to the named run, or to the one before the latest."""
    sinks = open_sinks(spark, settings, model_name)
    with open_runs(spark, settings.output, model_name) as runs:
        run = runs.roll_back(run_name)
        # Yields the latest run, and again if another job moves the pointer during the export.
        for latest in runs.follow_pointer():
            export(sinks, latest)
    log.info(f"The latest run is now {run.folder}. The next job to publish deletes any later ones.")
    if settings.events.forget:  # The table of users whose data must be left out of everything.
        log.warning("That run holds any user whom events.forget has listed since. A new run drops them.")
