"""Failures that lie in the machines and not in the input, and so are worth a retry."""

from recs_core.errors import ExportError, InputError, errors_in, first_match
from recs_core.spark.gateway import error_trace

_OUTAGES = {
    r"No space left on device|Disk quota exceeded|DiskOutOfSpaceException|QuotaExceededException": (
        "A disk is full. Make room for the output, the history and spark.local.dir"
    ),
    r"\b(Connect|UnknownHost|NoRouteToHost|SocketTimeout|ConnectTimeout|SafeMode|Standby)Exception"
    r"|Connection refused|Status Code: 5\d\d|SQL(Transient\w*|Recoverable)Exception"
    r"|NETWORK_CONNECTION|StatusCode.UNAVAILABLE|connection timeout expired|Timeout (connecting|reading)"
    r"|Name or service not known|failure in name resolution|database system is (starting|shutting)": (
        "A store cannot be reached. Check its address, or wait until it is back"
    ),
}


def exit_status(error: BaseException) -> tuple[int, str] | None:
    """Return the status and the short message of a failure that needs no traceback."""
    if isinstance(error, ExportError):
        return 1, str(error)
    if cause := outage(error):
        return 1, cause
    return (2, str(error)) if isinstance(error, InputError) else None


def outage(error: BaseException) -> str | None:
    """Describe the outage behind an error, if there is one."""
    # Our own message may quote a user's row, so only its causes count.
    causes = [x.__context__ for x in errors_in(error)] if isinstance(error, InputError) else [error]
    if not (found := first_match(_OUTAGES, "\n".join(map(error_trace, causes)))):
        return None
    line, remedy = found
    cause = line.strip(" :\t").removeprefix("Caused by: ")[:300].rstrip(".")
    return f"{remedy}, and run the job again. The cause: {cause}."
