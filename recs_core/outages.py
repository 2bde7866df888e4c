"""Failures that lie in the machines and not in the input, and so are worth a retry."""

import re

from recs_core.engine.gateway import error_trace
from recs_core.errors import InputError

_OUTAGES = {
    r"No space left on device|Disk quota exceeded|DiskOutOfSpaceException|QuotaExceededException": (
        "A disk is full. Make room for the output, the history and spark.local.dir"
    ),
    r"\b(Connect|UnknownHost|NoRouteToHost|SocketTimeout|ConnectTimeout|SafeMode|Standby)Exception"
    r"|Connection refused|Status Code: 5\d\d|SQL(Transient\w*|Recoverable)Exception": (
        "A store cannot be reached. Check its address, or wait until it is back"
    ),
}


def outage(error: BaseException) -> str | None:
    """Describe the outage behind an error, if there is one."""
    # Our own message may quote a user's row, so only its causes count.
    trace = error_trace(error.__context__ if isinstance(error, InputError) else error)
    for sign, remedy in _OUTAGES.items():
        if line := next((line for line in trace.splitlines() if re.search(sign, line)), None):
            cause = line.strip(" :\t").removeprefix("Caused by: ")[:300].rstrip(".")
            return f"{remedy}, and run the job again. The cause: {cause}."
    return None
