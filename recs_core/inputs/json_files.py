"""The reader's options for JSON files, and a check for objects that Spark would skip."""

from typing import Any

from pyspark.sql import functions as F

from recs_core.errors import InputError, Remedy
from recs_core.inputs.table import MALFORMED_TEXT
from recs_core.storage.location import Location

_ADJACENT_OBJECTS = r"\}\s*\{"
_JSON_STRING = r'"(?:[^"\\]++|\\.)*+"'


def json_options(user_options: dict[str, Any]) -> dict[str, Any]:
    """Return the options for Spark's JSON reader: the user's, with lower-cased keys, over our defaults."""
    defaults = {"columnnameofcorruptrecord": MALFORMED_TEXT}
    if "encoding" in user_options or not _is_multiline(user_options):
        # With a named encoding, a bad byte spoils one character and not its whole line.
        defaults["encoding"] = user_options.get("charset", "UTF-8")
        defaults["linesep"] = "\n"  # Spark needs a line end along with an encoding.
    return defaults | user_options


def require_separate_objects(section: str, location: Location, options: dict[str, Any]) -> None:
    """Refuse JSON objects that share a line, or under multiLine a file. Spark would read only the first."""
    is_multiline = _is_multiline(options)
    records = location.spark.read.options(**options).text(location.address, wholetext=is_multiline)
    record = F.col("value")
    # Braces inside a string do not count. Removing the strings is slow, so a cheap test comes first.
    without_strings = F.regexp_replace(record, _JSON_STRING, "")
    has_several_objects = F.when(record.rlike(_ADJACENT_OBJECTS), without_strings.rlike(_ADJACENT_OBJECTS))
    bad_records = records.where(has_several_objects)
    # A carriage return between the objects means that the file has bare CRs as its line ends.
    example = bad_records.select(F.substring(record, 1, 200), record.rlike(r"\}\r\{")).first()
    if example is None:
        return

    start_of_record, is_separated_by_cr = example
    cause = f"[{section}] has JSON objects that run together: {start_of_record!r}"
    if is_multiline:
        raise InputError(f"{cause}\nWrite each on a line of its own, and leave out multiLine.")
    if is_separated_by_cr:
        line_end = Remedy(f"{section}.options.lineSep", "\r")
        raise InputError(f"{cause}\nSet {line_end}.", [line_end])
    raise InputError(f"{cause}\nWrite each on a line of its own.")


def _is_multiline(options: dict[str, Any]) -> bool:
    return str(options.get("multiline")).lower() == "true"
