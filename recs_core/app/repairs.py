"""The commands that act on published runs in place of making one: `--deliver` and `--rollback`."""

from pyspark.sql import SparkSession

from recs_core.app.serving import erase_forgotten_users, export_latest
from recs_core.config.settings import Settings
from recs_core.console import StepTimer, log
from recs_core.errors import InputError
from recs_core.history.compaction import erase_forgotten_events
from recs_core.history.event_store import open_event_store
from recs_core.inputs.forgetting import forgotten_users
from recs_core.inputs.id_sets import IdSet
from recs_core.runs.erasing import erase_from
from recs_core.runs.run_store import RunStore, open_runs
from recs_core.sinks.registry import open_sinks
from recs_core.spark.session import reading_options


def export_again(model_name: str, spark: SparkSession, settings: Settings) -> None:
    """Send the latest run to the sinks, with no new fit, as --deliver does after a failed export."""
    sinks = open_sinks(spark, settings, model_name)
    if not sinks:
        raise InputError("--deliver needs a destination: a table under [deliver], or output.table.")
    with open_runs(spark, settings.output, model_name) as runs:
        if runs.latest() is None:
            raise InputError(f"{runs.home} has no run to deliver. Run the job without --deliver.")
        with reading_options(spark, settings.period.timezone):
            forgotten = forgotten_users(spark, settings)
            export_latest(runs, sinks, forgotten)
            _erase_elsewhere(spark, settings, runs, forgotten)
        runs.entries.sweep(runs.lease)  # Deletes the run's files, if a copy has taken its place.


def roll_back(model_name: str, spark: SparkSession, settings: Settings, run_name: str | None) -> None:
    """Point readers and the sinks to the named run, or to the one before the latest.

    If that run holds users who have been forgotten since, they get a copy without those users.
    """
    sinks = open_sinks(spark, settings, model_name)
    with (
        reading_options(spark, settings.period.timezone),
        open_runs(spark, settings.output, model_name) as runs,
    ):
        target = runs.rollback_target(run_name)
        forgotten = forgotten_users(spark, settings)
        erase_from(runs, target, forgotten)  # Before the pointer moves, since readers follow it at once.
        run = runs.roll_back(target.manifest.get("first_name", target.name))
        export_latest(runs, sinks, forgotten)
        _erase_elsewhere(spark, settings, runs, forgotten)
        runs.entries.sweep(runs.lease)
    log.info(f"The latest run is now {run.folder}. The next job to publish deletes any later ones.")
    if settings.history:
        log.info("The history keeps the later runs' events. To take some out, use --drop-delivery.")


def _erase_elsewhere(spark: SparkSession, settings: Settings, runs: RunStore, forgotten: IdSet) -> None:
    """Erase the forgotten users from the history and the other runs, since tomorrow's list may lack them."""
    if not forgotten:
        return
    with open_event_store(spark, settings, StepTimer(spark)) as history:
        if history:
            erase_forgotten_events(history)
    erase_forgotten_users(spark, settings, runs, forgotten)
