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
    """Lease the history, and the runs of any model whose tables the settings read, inside the `with`.

    This is for jobs that only read, such as a backtest. No other job deletes their input meanwhile.
    """
    # A folder's marker is a name inside it, such as latest.json, which shows that our jobs write there.
    markers = _markers_by_folder(settings)
    with ExitStack() as leases:
        for path, marker in markers.items():
            with suppress(InputError):  # An analyst may lack the right to write a lease there.
                folder = Location.of(spark, path)
                if (folder / marker).exists():
                    lease = leases.enter_context(Lease(folder).held(path))
                    lease.use([EVERYTHING])  # This name holds every entry in the folder.
        yield


def _markers_by_folder(settings: Settings) -> dict[str, str]:
    """Map each input folder that our jobs may be changing to a name whose presence there proves so.

    An input table at out/fire/runs/<run>/recommendations gives {"out/fire": "latest.json"}. The history's
    folder maps to "batches".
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
