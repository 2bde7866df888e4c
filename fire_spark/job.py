"""The FIRE job: read, fit, publish."""

from collections.abc import Sequence

from pyspark.sql import SparkSession

from fire_spark import stored
from fire_spark.fitting import build
from recs_core.cli import run_job
from recs_core.period_job import period_job
from recs_core.periods import Period
from recs_core.settings import Settings
from recs_core.stores.saved import Tables, description


def fire_period(spark: SparkSession, settings: Settings, period: Period | None) -> None:
    with period_job(spark, "fire", settings, period) as job:
        fitted = build(job.data, settings, job.steps, job.earlier)
        serving = fitted.serving
        tables: Tables = {
            "recommendations": serving.lists(),
            "similar_items": serving.similar_items(),
            "fallback": serving.fallback(),
            **fitted.kept,
            **(stored.model_tables(serving, fitted.user_side) if settings.output.save_model else {}),
        }
        job.publish(tables, description("fire", serving.scope, settings) | fitted.summary)


def main(arguments: Sequence[str] | None = None) -> None:
    purpose = "Publish FIRE's recommendations, similar items and fallback list for one period, as Parquet."
    run_job("fire-period", purpose, fire_period, arguments, model="fire")
