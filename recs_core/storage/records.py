"""The small JSON files of a store: manifests, the pointer and the record of what expires."""

from typing import Any

from recs_core.errors import InputError
from recs_core.storage.location import Location


def read_record(file: Location, keys: list[str], remedy: str, version: int = 0) -> dict[str, Any] | None:
    """Read a JSON object that must have a value for each of `keys`. A missing file gives None.

    `remedy` ends the error message about a damaged file. `version` is the newest format that can be read,
    or 0 if this kind of file has no format version.
    """
    try:
        record = file.read_json()
        if record is None:
            return None
        is_too_new = version > 0 and record["format_version"] > version
        is_complete = not is_too_new and all(record[key] is not None for key in keys)
    except (ValueError, TypeError, KeyError):  # Not JSON, not an object, or without one of the keys.
        raise _damage_error(file, remedy) from None

    if is_too_new:
        raise InputError(
            f"{file.parent} has format version {record['format_version']}, and this release reads up to "
            f"{version}. Upgrade fire-spark."
        )
    if not is_complete:
        raise _damage_error(file, remedy)
    return record


def _damage_error(file: Location, remedy: str) -> InputError:
    """Make the error for a JSON file that cannot be used. `remedy` tells the user what to do."""
    return InputError(f"{file} is damaged, or is another program's. {remedy}")
