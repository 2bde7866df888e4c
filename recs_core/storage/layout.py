"""The names of what jobs write. Nothing of another name is ever deleted, or read as a run or a batch."""

import re
import uuid
from datetime import UTC, datetime

MANIFEST, POINTER = "manifest.json", "latest.json"
RUNS, BATCHES, LEASES = "runs", "batches", ".leases"
SAMPLE = "generated-shop"
_ENTRY = re.compile(r"(batch|all|\d{4}[\dWT-]*)-\d{8}T\d{6}-[0-9a-f]{6}")


def entry_name(prefix: str) -> str:
    """Name a new batch, or a new run after its period."""
    return f"{prefix}-{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:6]}"


def is_entry(name: str) -> bool:
    return bool(_ENTRY.fullmatch(name))


def is_in_an_entry(path: str) -> bool:
    return any(map(is_entry, path.split("/")))
