"""The FIRE job: read, fit, publish."""

from collections.abc import Sequence

from pyspark.sql import SparkSession

from fire_spark.model import build
from recs_core.cli import run_job
from recs_core.console import Steps
from recs_core.inputs.dataset import load_dataset, open_frames
from recs_core.periods import Period
from recs_core.runs import publishing, writable_folder
from recs_core.settings import Settings
from recs_core.tables import show_run, write_tables


def fire_period(spark: SparkSession, settings: Settings, period: Period | None) -> None:
    steps = Steps(spark)
    home = writable_folder(spark, settings.output.path, "fire")
    data = load_dataset(open_frames(spark, settings, period), settings, period, steps)
    model = build(data, settings, steps)
    with publishing(home, data.period, settings.output.keep_runs) as draft:
        write_tables(draft, model._tables(), data, settings, steps)
    show_run(draft.opened(), data)
    model.unpersist()


def main(arguments: Sequence[str] | None = None) -> None:
    description = (
        "Publish FIRE's recommendations, similar items and fallback list for one period, as Parquet."
    )
    run_job("fire-period", description, fire_period, arguments)
