"""The list of all sinks."""

from pyspark.sql import SparkSession

from recs_core.config.settings import Settings
from recs_core.errors import ErrorCollector
from recs_core.sinks.catalog import CatalogTables
from recs_core.sinks.postgres import Postgres
from recs_core.sinks.redis import Redis
from recs_core.sinks.sink import Sink
from recs_core.sinks.view import CatalogView

SINKS: tuple[type[Sink], ...] = (CatalogTables, Postgres, Redis, CatalogView)


def open_sinks(spark: SparkSession, settings: Settings, model_name: str) -> list[Sink]:
    """Return the sinks that the settings ask for, once each has passed its check."""
    sinks = [
        sink_class(spark, settings, model_name) for sink_class in SINKS if settings.value(sink_class.setting)
    ]
    with ErrorCollector() as errors:
        for sink in sinks:
            with errors.collecting():
                sink.check()
    return sinks
