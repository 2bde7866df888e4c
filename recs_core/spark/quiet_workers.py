"""Silencing the stack trace that PySpark's worker prints when its reader stops early, as `show` does."""

import sys
from functools import cache
from typing import Any, TextIO


class _FilteredStream:
    """A stream that drops what PySpark's daemon writes about a connection that the JVM has closed."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if _daemon_is_handling_a_closed_connection():
            return len(text)
        return self._stream.write(text)


def _daemon_is_handling_a_closed_connection() -> bool:
    """Return whether the exception being handled is a `ConnectionError` that PySpark's daemon has caught."""
    _, error, traceback = sys.exc_info()
    if traceback is None or not isinstance(error, ConnectionError):
        return False
    catching_file = traceback.tb_frame.f_code.co_filename
    return catching_file.endswith("pyspark/daemon.py")


@cache
def silence_closed_connections() -> None:
    """Filter this worker's stderr. Only the first call in a process does anything."""
    sys.stderr = _FilteredStream(sys.stderr)  # type: ignore[assignment]
