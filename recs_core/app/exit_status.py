"""The exit status of a failed job: 2 for bad input, and 1 for all else, which may be worth a retry."""

import re
from typing import NamedTuple

from recs_core.errors import ExportError, InputError, SourceChanged, StoreError, errors_in, first_match
from recs_core.spark.gateway import error_trace

OTHER_FAILURE = 1
BAD_INPUT = 2

_MAX_CAUSE_LENGTH = 300
# An outage lies in the machines and not in the input. Each key is a pattern for a line of its stack trace.
_REMEDIES_BY_OUTAGE = {
    r"No space left on device|Disk quota exceeded|DiskOutOfSpaceException|QuotaExceededException": (
        "A disk is full. Make room for the output, the history and spark.local.dir"
    ),
    r"\b(Connect|UnknownHost|NoRouteToHost|SocketTimeout|ConnectTimeout|SafeMode|Standby)Exception"
    r"|Connection refused|Status Code: 5\d\d|SQL(Transient\w*|Recoverable)Exception"
    r"|NETWORK_CONNECTION|StatusCode.UNAVAILABLE|connection timeout expired|Timeout (connecting|reading)"
    r"|Name or service not known|failure in name resolution|database system is (starting|shutting)"
    r"|too many (clients|connections)|remaining connection slots|max number of clients|Redis is loading"
    r"|ServerBusy|Service ?Unavailable|SERVICE_UNAVAILABLE|SLOW_DOWN|SlowDown|Too Many Requests": (
        "A store cannot be reached, or is busy. Check its address, or wait until it is back"
    ),
}
# The answers of a store or a server that blame a setting or a file. Any other may be gone at the next try.
_SIGNS_OF_A_BAD_SETTING = (
    # Spark, Hadoop and Arrow: a bad name, option or path, or a missing connector.
    r"(Analysis|Parse|IllegalArgument|URISyntax|Unsupported\w+|ClassNotFound)Exception|ArrowInvalid",
    r"DATA_SOURCE_NOT_FOUND|No suitable driver",
    r"FileNotFound|NoSuchBucket|NO_SUCH_BUCKET|UnknownStore|NotADirectory|IsADirectory|NotDirectory",
    r"FileAlreadyExists|FileExists|Mkdirs failed|Read-only file system|Operation not permitted",
    # A damaged file.
    r"is not a Parquet file|Malformed ORC|Not in GZIP format|Unexpected end of input stream",
    # Credentials and rights, of any store or server.
    r"(?i)permission|access.?(denied|control)|authenticat|forbidden|NoAuthWith|certificate|pg_hba",
    # Postgres and Redis: a database, schema or command that is not there, or a replica.
    r"does not exist|no schema has been selected|DB index is out of range|unknown command|read.only",
)


class Failure(NamedTuple):
    """How a job reports an error."""

    exit_status: int
    message: str


def expected_failure(error: BaseException) -> Failure | None:
    """Return the exit status and the message for a failed export, a changing file, an outage or bad input.

    An outage is a full disk or a store that cannot be reached. Any other error gives None, since it needs its
    traceback.
    """
    if isinstance(error, ExportError | SourceChanged):
        return Failure(OTHER_FAILURE, str(error))
    outage = _describe_outage(error)
    if outage:
        return Failure(OTHER_FAILURE, outage)
    if isinstance(error, InputError):
        needs_a_change = any(map(_blames_the_input, errors_in(error)))
        return Failure(BAD_INPUT if needs_a_change else OTHER_FAILURE, str(error))
    return None


def _blames_the_input(error: InputError) -> bool:
    """Say whether a retry is sure to fail. For a store's error, that takes an answer that is known."""
    if not isinstance(error, StoreError):
        return True
    answer = f"{type(error.__context__).__name__}: {error_trace(error.__context__)}"
    messages = [
        line for line in answer.splitlines() if not line.startswith("\tat ")
    ]  # Without the JVM's frames.
    return any(re.search(sign, line) for sign in _SIGNS_OF_A_BAD_SETTING for line in messages)


def _describe_outage(error: BaseException) -> str | None:
    """Give the remedy and the cause of the outage behind an error, if there is one.

    An outage is a full disk or a store that cannot be reached, and is recognised by a line of the stack
    trace.
    """
    suspects: list[BaseException | None] = [error]
    if isinstance(error, InputError):
        # Our own message may quote a user's row, so only the errors that led to it count.
        # One `InputError` may gather several, which `errors_in` lists.
        suspects = [input_error.__context__ for input_error in errors_in(error)]
    match = first_match(_REMEDIES_BY_OUTAGE, "\n".join(map(error_trace, suspects)))
    if match is None:
        return None
    line, remedy = match
    cause = line.strip(" :\t").removeprefix("Caused by: ")
    cause = cause[:_MAX_CAUSE_LENGTH].rstrip(".")
    return f"{remedy}, and run the job again. The cause: {cause}."
