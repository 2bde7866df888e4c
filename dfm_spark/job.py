"""The DFM job: read, train, publish."""

from collections.abc import Sequence

from pyspark.sql import SparkSession

from dfm_spark import stored
from dfm_spark.fitting import train
from dfm_spark.requests import check_settings, stored_requests
from dfm_spark.serving import serving_of
from recs_core.cli import run_job
from recs_core.period_job import period_job
from recs_core.periods import Period
from recs_core.settings import Settings
from recs_core.stores.saved import Tables


def dfm_period(spark: SparkSession, settings: Settings, period: Period | None) -> None:
    check_settings(settings)
    with period_job(spark, "dfm", settings, period) as job:
        requests = stored_requests(job.data.scope, settings)  # First, so that a bad table fails early.
        trained = train(job.data, settings, job.steps, job.earlier)
        serving = serving_of(trained, settings)
        tables: Tables = {
            "recommendations": serving.lists(requests),
            "similar_items": serving.similar_items(),
            "fallback": serving.fallback(),
            **stored.model_tables(trained, settings),
        }
        job.publish(tables, stored.summary(trained, settings))
        serving.release()


def main(arguments: Sequence[str] | None = None) -> None:
    description = "Train DFM for one period, and publish its lists and its binary codes as Parquet."
    run_job("dfm-period", description, dfm_period, arguments, model="dfm")
