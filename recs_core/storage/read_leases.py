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
def leasing_input(spark: SparkSession, settings: Settings) -> Iterator[None]:
    """Lease the history, and the runs of any model whose tables the settings read, inside the `with`."""
    markers = _markers_by_folder(settings)
    with ExitStack() as leases:
        for path, marker in markers.items():
            with suppress(InputError):  # An analyst may lack the right to write a lease there.
                folder = Location.of(spark, path)
                if (folder / marker).exists():
                    lease = leases.enter_context(Lease(folder).held(path))
                    lease.use([EVERYTHING])
        yield


def _markers_by_folder(settings: Settings) -> dict[str, str]:
    """Return the input folders that jobs may be changing, each with the name inside it that would prove so.

    A table at out/fire/runs/<run>/recommendations gives {"out/fire": "latest.json"}.
    """
    markers = {}
    for section in sections_in(settings):
        if isinstance(section, Source) and section.path:
            output_folder, _, _ = section.path.rpartition(f"/{RUNS}/")
            if output_folder:
                markers[output_folder] = POINTER
    if settings.history:
        markers[settings.history.path] = BATCHES
    return markers
