"""`--outcome`: a file that tells a scheduler how a job ended, where spark-submit's own status does not."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from pyspark.sql import SparkSession

from recs_core.app.exit_status import exit_status
from recs_core.errors import InputError, first_line
from recs_core.spark.gateway import STORE_ERRORS
from recs_core.storage.location import Location
from recs_core.storage.records import read_record


@contextmanager
def recording_outcome(path: str | None, session: Callable[[], SparkSession]) -> Iterator[None]:
    """Write `running` first, so that a job that is killed leaves no earlier job's success standing."""
    if path is None:
        yield
        return
    file, started = Location.of(session(), path, "--outcome"), _now()

    def write(state: str, status: int | None = None, message: str | None = None) -> None:
        ended = None if status is None else _now()
        file.replace_json(
            {"state": state, "exit_status": status, "message": message, "started": started, "ended": ended}
        )

    try:
        read_record(file, ["state", "started"], "Give --outcome a file of its own.")
        write("running")
    except STORE_ERRORS as error:
        raise InputError(f"Cannot write --outcome {path}: {first_line(error)}") from None
    try:
        yield
    except Exception as error:
        with suppress(*STORE_ERRORS):  # The job's own error says more.
            write("failed", *exit_status(error) or (1, first_line(error)))
        raise
    write("succeeded", 0)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
