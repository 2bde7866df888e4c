"""The DFM job: read, train, publish."""

from collections.abc import Sequence

from pyspark.sql import SparkSession

from dfm_spark.model import build
from dfm_spark.requests import check_settings, stored_requests
from recs_core.cli import run_job
from recs_core.period_job import period_job
from recs_core.periods import Period
from recs_core.settings import Settings


def dfm_period(spark: SparkSession, settings: Settings, period: Period | None) -> None:
    check_settings(settings)
    with period_job(spark, "dfm", settings, period) as job:
        requests = stored_requests(
            job.data, settings
        )  # First, so that a bad table fails before the training.
        model = build(job.data, settings, job.steps, job.earlier)
        job.publish(model._tables(requests), model._summary())
        model._release()


def main(arguments: Sequence[str] | None = None) -> None:
    description = "Train DFM for one period, and publish its lists and its binary codes as Parquet."
    run_job("dfm-period", description, dfm_period, arguments, model="dfm")
