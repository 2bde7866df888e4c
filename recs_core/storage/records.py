"""The small JSON files of a store: manifests, the pointer and the record of what expires."""

from typing import Any

from recs_core.errors import InputError
from recs_core.storage.location import Location


def read_record(file: Location, keys: list[str], remedy: str, version: int = 0) -> dict[str, Any] | None:
    """Read a file that must have these keys, and no format above `version`. A missing file gives None."""
    try:
        if (record := file.read_json()) is None:
            return None
        if version and record["format_version"] > version:
            raise InputError(
                f"{file.parent} has format version {record['format_version']}, and this release reads up to "
                f"{version}. Upgrade fire-spark."
            )
        if all(record[key] is not None for key in keys):
            return record
    except InputError:
        raise
    except (ValueError, TypeError, KeyError):
        pass
    raise InputError(f"{file} is damaged, or is another program's. {remedy}")
