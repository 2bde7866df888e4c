"""Silencing the stack trace that PySpark's worker prints when its reader stops early, as `show` does."""

import sys
from functools import cache
from typing import Any, TextIO


class _UnlessHungUp:
    """A stream that drops what PySpark's daemon writes about a connection that the JVM has closed."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        _, error, trace = sys.exc_info()
        is_the_daemons = trace is not None and trace.tb_frame.f_code.co_filename.endswith("pyspark/daemon.py")
        return (
            len(text) if isinstance(error, ConnectionError) and is_the_daemons else self._stream.write(text)
        )


@cache
def allow_hang_ups() -> None:
    sys.stderr = _UnlessHungUp(sys.stderr)  # type: ignore[assignment]
