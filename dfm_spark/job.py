"""The DFM job: read, train, publish."""

from collections.abc import Sequence

from pyspark.sql import SparkSession

from dfm_spark.model import build
from dfm_spark.requests import check_settings, read_requests
from recs_core.cli import run_job
from recs_core.console import Steps
from recs_core.inputs.dataset import load_dataset, open_frames
from recs_core.inputs.sources import open_source
from recs_core.periods import Period
from recs_core.runs import publishing, writable_folder
from recs_core.settings import Settings
from recs_core.tables import show_run, write_tables


def dfm_period(spark: SparkSession, settings: Settings, period: Period | None) -> None:
    check_settings(settings)
    steps, source = Steps(spark), settings.dfm.requests
    home = writable_folder(spark, settings.output.path, "dfm")
    data = load_dataset(open_frames(spark, settings, period), settings, period, steps)
    requests = open_source(spark, "dfm.requests", source, data.period) if source else None
    if requests is not None:
        read_requests(requests, data, settings)  # So that a bad table fails before the training.
    model = build(data, settings, steps)
    with publishing(home, data.period, settings.output.keep_runs) as draft:
        write_tables(draft, model._tables(requests), data, settings, steps)
        draft.manifest.update(model._summary())
    show_run(draft.opened(), data)
    model.unpersist()


def main(arguments: Sequence[str] | None = None) -> None:
    description = "Train DFM for one period, and publish its lists and its binary codes as Parquet."
    run_job("dfm-period", description, dfm_period, arguments)
