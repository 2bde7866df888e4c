"""The names of what jobs write. Nothing of another name is ever deleted, or read as a run or a batch."""

import re
import uuid
from datetime import UTC, datetime

RUN_FORMAT = 1  # The version of a run's manifest and tables.
MANIFEST = "manifest.json"
POINTER = "latest.json"
RUNS = "runs"
BATCHES = "batches"
LEASES = ".leases"
SAMPLE = "generated-shop"
NAMED_LISTS_PREFIX = "recommendations_"  # Of the table of each `[lists.NAME]`.

# The prefix is "batch", or a run's period: "all", or a label such as 2024-05 or 2024-W19.
_ENTRY_NAME = re.compile(r"(batch|all|\d{4}[\dWT-]*)-\d{8}T\d{6}-[0-9a-f]{6}")


def new_entry_name(prefix: str) -> str:
    """Join a prefix, the time and random digits into a name such as 2024-05-20240601T031500-9f3a1c."""
    return f"{prefix}-{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:6]}"


def is_entry(name: str) -> bool:
    """Return whether a folder's name is that of a run or a batch."""
    return _ENTRY_NAME.fullmatch(name) is not None


def is_in_an_entry(path: str) -> bool:
    """Return whether a path is a run or a batch, or lies inside one."""
    return any(is_entry(name) for name in path.split("/"))
