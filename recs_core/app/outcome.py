"""`--outcome`: a file that tells a scheduler how a job ended, where spark-submit's own status does not."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from pyspark.sql import SparkSession

from recs_core.app.exit_status import OTHER_FAILURE, Failure, expected_failure
from recs_core.config.secrets import Redactor, public_path
from recs_core.errors import StoreError, first_line
from recs_core.spark.gateway import STORE_ERRORS
from recs_core.storage.location import Location
from recs_core.storage.records import read_record


@dataclass
class Results:
    """What a job has to tell a scheduler beside its status."""

    new_events: int | None = None  # Only a model's run counts them.


@contextmanager
def recording_outcome(
    path: str | None, start_spark: Callable[[], SparkSession], redactor: Redactor
) -> Iterator[Results]:
    """Record in the file at `path` whether the block succeeded or failed. Without a path, do nothing.

    The state `running` is written first, so that a job that is killed leaves no earlier job's success there.
    A scheduler reads the file where spark-submit's own exit status does not tell it how the job ended.
    """
    results = Results()
    if path is None:
        yield results
        return
    file = Location.of(start_spark(), path, "--outcome")
    started = _now()

    def write(state: str, exit_status: int | None = None, message: str | None = None) -> None:
        """Replace the file with this state. A job without an exit status has not ended."""
        outcome = {
            "state": state,
            "exit_status": exit_status,
            "message": message and redactor.redact(message),
            "new_events": results.new_events,
            "started": started,
            "ended": None if exit_status is None else _now(),
        }
        file.replace_json(outcome)

    try:
        # This read refuses a file that is not an earlier outcome, which must not be written over.
        read_record(file, ["state", "started"], "Give --outcome a file of its own.")
        write("running")
    except STORE_ERRORS as error:
        raise StoreError(f"Cannot write --outcome {public_path(path)}: {first_line(error)}") from None

    try:
        yield results
    except Exception as error:
        with suppress(*STORE_ERRORS):  # The job's own error says more than a failure to record it.
            failure = expected_failure(error) or Failure(OTHER_FAILURE, first_line(error))
            write("failed", failure.exit_status, failure.message)
        raise
    write("succeeded", exit_status=0)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
