"""Leases for a job that only reads, so that no other job deletes its input meanwhile."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from pyspark.sql import SparkSession

from recs_core.config.section import sections_in
from recs_core.config.settings import Settings
from recs_core.config.sources import Source
from recs_core.errors import InputError
from recs_core.storage.layout import BATCHES, POINTER, RUNS
from recs_core.storage.leases import EVERYTHING, Lease
from recs_core.storage.location import Location


@contextmanager
def holding_input(spark: SparkSession, settings: Settings) -> Iterator[None]:
    """Hold the history, and the runs of any model whose tables the settings read."""
    paths = [x.path for x in sections_in(settings) if isinstance(x, Source) and x.path]
    signs = {start: POINTER for path in paths if (start := path.rpartition(f"/{RUNS}/")[0])}
    signs |= {settings.history.path: BATCHES} if settings.history else {}
    with ExitStack() as leases:
        for path, sign in signs.items():
            with suppress(InputError):  # An analyst may lack the right to write there.
                if ((home := Location.of(spark, path)) / sign).exists():
                    leases.enter_context(Lease(home).held(path)).use([EVERYTHING])
        yield
