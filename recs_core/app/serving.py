"""What follows every move of the pointer: the export, and the erasing of forgotten users."""

from pyspark.sql import SparkSession

from recs_core.config.settings import Settings
from recs_core.inputs.id_sets import IdSet
from recs_core.runs.erasing import erase_from, erase_when_due
from recs_core.runs.erasing_reports import erase_from_report
from recs_core.runs.run_store import RunStore, open_runs
from recs_core.sinks.sink import Sink, export
from recs_core.storage.entries import Entry
from recs_core.storage.layout import RUNS, is_entry


def export_latest(runs: RunStore, sinks: list[Sink], forgotten: IdSet) -> None:
    """Send the latest run to the sinks, without any forgotten user.

    Even a run that this job has just made may hold one, who was listed while the model was being fitted.
    """
    latest = runs.latest()
    if latest is not None:
        erase_from(runs, latest, forgotten)
    # Yields the latest run, and again if another job moves the pointer during the export.
    for run in runs.follow_pointer():
        export(sinks, run, previous=runs.find(run.manifest.get("changed_since")))


def erase_forgotten_users(spark: SparkSession, settings: Settings, runs: RunStore, forgotten: IdSet) -> None:
    """Erase the forgotten users from this job's earlier runs, and from all other runs in `output.path`.

    The others are another model's and the backtests', whose own jobs may never run again.
    """
    erase_when_due(runs, forgotten, spared=runs.latest())
    if not forgotten:
        return
    output_folder = runs.home.parent
    for name in output_folder.modification_times():
        has_runs = any(map(is_entry, (output_folder / name / RUNS).modification_times()))
        if name == runs.home.name or not has_runs:
            continue
        with open_runs(spark, settings.output, name) as other_runs:
            latest = other_runs.latest()
            if latest is not None and not _is_in_the_catalog(latest):
                erase_from(other_runs, latest, forgotten)  # Readers get it, so it cannot wait.
            erase_when_due(other_runs, forgotten, spared=other_runs.latest())
            for run in other_runs.hold_all():
                erase_from_report(run, forgotten)


def _is_in_the_catalog(run: Entry) -> bool:
    """Say whether tables in Spark's catalog name the run's files, so that only its own job can replace it."""
    if "recommendations" not in run.manifest["rows"]:
        return False
    settings = Settings.model_validate(run.manifest["settings"])
    return bool(settings.output.table or settings.deliver.catalog)
