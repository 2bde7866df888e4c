"""The FIRE job: read, fit, publish."""

from collections.abc import Sequence

from pyspark.sql import SparkSession

from fire_spark.model import build
from recs_core.cli import run_job
from recs_core.period_job import period_job
from recs_core.periods import Period
from recs_core.settings import Settings


def fire_period(spark: SparkSession, settings: Settings, period: Period | None) -> None:
    with period_job(spark, "fire", settings, period) as job:
        model = build(job.data, settings, job.steps, job.earlier)
        job.publish(model._tables(), model._summary)
        model._release()


def main(arguments: Sequence[str] | None = None) -> None:
    description = (
        "Publish FIRE's recommendations, similar items and fallback list for one period, as Parquet."
    )
    run_job("fire-period", description, fire_period, arguments, model="fire")
