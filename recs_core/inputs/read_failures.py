"""Turning the failure of a Spark job into a short `InputError`, when bad input is the cause."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from recs_core.errors import Advice, InputError, Remedy
from recs_core.spark.gateway import SPARK_ERRORS, error_trace


@contextmanager
def as_input_errors(section: str) -> Iterator[None]:
    """Turn a Spark failure in the `with` block into a short `InputError`, if bad input is its known cause.

    `section` is the config section of the table that the block reads. Other errors pass unchanged.
    """
    try:
        yield
    except SPARK_ERRORS as error:
        trace = error_trace(error)
        for pattern, advice in _advice_by_pattern(section).items():
            for line in trace.splitlines():
                if re.search(pattern, line):
                    message = f"Cannot read [{section}]: {_cause_in(line)}. {advice}"
                    raise InputError(message, advice.remedies) from None
        raise


def _advice_by_pattern(section: str) -> dict[str, Advice]:
    """Return the signs of bad input in a Spark stack trace, as regular expressions, each with its advice.

    They are tried in order. `section` is the config section of the table that was being read.
    """
    decimal_comma = Remedy(f"{section}.decimal", ",")
    return {
        "CAST_INVALID_INPUT": Advice(
            "SQL in the settings met text that it cannot convert. Write try_cast(column AS double), "
            f"which gives null, or for a decimal comma set {decimal_comma}.",
            [decimal_comma],
        ),
        "PARQUET_COLUMN_DATA_TYPE_MISMATCH|Parquet column cannot be converted": Advice(
            "The files must agree in the types of the columns that the settings use."
        ),
        "Found duplicate field": Advice("Rename one of the two."),
        "is not a Parquet file": Advice(f"Remove that file, or set {section}.format."),
        "Unexpected end of input stream": Advice("A file is cut short. Deliver it again."),
        "DATETIME_PATTERN": Advice("Correct the pattern. Spark's are such as 'd/M/yyyy H:mm'."),
        "DIVIDE_BY_ZERO": Advice("Write try_divide(a, b) in the settings' SQL."),
        "CANNOT_PARSE_TIMESTAMP": Advice("Write try_to_timestamp in the settings' SQL, which gives null."),
        "INVALID_ARRAY_INDEX": Advice("Write get(array, index) in the settings' SQL, which gives null."),
        "FILE_NOT_EXIST|FileNotFoundException": Advice(
            "Every executor must see the files, until the job ends."
        ),
        "(Arithmetic|DateTime|NumberFormat|PatternSyntax)Exception": Advice("Check the SQL in the settings."),
    }


def _cause_in(trace_line: str) -> str:
    """Return a line of a trace without the exception classes before its message, or Spark's advice after."""
    single_spaced = " ".join(trace_line.split())
    message = re.split(r"(?:Exception|Error): ", single_spaced)[-1]
    cause = re.split(r" Correct the value| SQLSTATE", message)[0]
    return cause.rstrip(".")
