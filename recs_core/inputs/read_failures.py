"""The failures of a Spark job that bad input causes, as short messages."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from recs_core.errors import InputError, first_match
from recs_core.spark.gateway import SPARK_ERRORS, error_trace

_REMEDIES = {
    "CAST_INVALID_INPUT": "SQL in the settings met text that it cannot convert. Write "
    "try_cast(column AS double), which gives null, or for a decimal comma set {section}.decimal = ','.",
    "PARQUET_COLUMN_DATA_TYPE_MISMATCH|Parquet column cannot be converted": (
        "The files must agree in the types of the columns that the settings use."
    ),
    "Found duplicate field": "Rename one of the two.",
    "is not a Parquet file": "Remove that file, or set {section}.format.",
    "Unexpected end of input stream": "A file is cut short. Deliver it again.",
    "DATETIME_PATTERN": "Correct the pattern. Spark's are such as 'd/M/yyyy H:mm'.",
    "DIVIDE_BY_ZERO": "Write try_divide(a, b) in the settings' SQL.",
    "CANNOT_PARSE_TIMESTAMP": "Write try_to_timestamp in the settings' SQL, which gives null.",
    "INVALID_ARRAY_INDEX": "Write get(array, index) in the settings' SQL, which gives null.",
    "FILE_NOT_EXIST|FileNotFoundException": "Every executor must see the files, until the job ends.",
    r"(Arithmetic|DateTime|NumberFormat|PatternSyntax)Exception": "Check the SQL in the settings.",
}


@contextmanager
def as_input_errors(section: str) -> Iterator[None]:
    try:
        yield
    except SPARK_ERRORS as error:
        if not (found := first_match(_REMEDIES, error_trace(error))):
            raise
        line, remedy = found
        cause = re.split(r"(?:Exception|Error): ", " ".join(line.split()))[-1]
        cause = re.split(r" Correct the value| SQLSTATE", cause)[0].rstrip(".")
        raise InputError(f"Cannot read [{section}]: {cause}. {remedy.format(section=section)}") from None
