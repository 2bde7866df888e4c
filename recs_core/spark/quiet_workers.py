"""Silencing the stack trace that PySpark's worker prints when its reader stops early, as `show` does."""

import sys
from functools import cache
from typing import Any, TextIO


class _FilteredStream:
    """A stream that drops what PySpark's daemon writes about a connection that the JVM has closed."""

    def __init__(self, stream: TextIO) -> None:
        """Wrap a worker's stderr, in order to drop the stack traces about connections that the JVM closed."""
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        """Pass every call but `write`, such as `flush`, on to the wrapped stderr."""
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        """Write to the worker's stderr, unless the text is about a connection that the JVM has closed.

        PySpark prints such a stack trace when a reader stops early, as `show` does, though nothing has
        failed.
        """
        if _daemon_is_handling_a_closed_connection():
            return len(text)
        return self._stream.write(text)


def _daemon_is_handling_a_closed_connection() -> bool:
    """Return whether the exception being handled is a `ConnectionError` that PySpark's daemon has caught.

    That happens when a reader stops early, as `show` does. The daemon's stack trace is then mere noise.
    """
    _, error, traceback = sys.exc_info()
    if traceback is None or not isinstance(error, ConnectionError):
        return False
    catching_file = traceback.tb_frame.f_code.co_filename
    return catching_file.endswith("pyspark/daemon.py")


@cache
def silence_closed_connections() -> None:
    """Drop the stack trace that this worker prints when its reader stops early, as `show` does.

    Only the first call in a process does anything.
    """
    sys.stderr = _FilteredStream(sys.stderr)  # type: ignore[assignment]
