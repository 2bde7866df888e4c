"""What must hold of the stores, seen as another program sees them.

As a script, it checks the latest run in each folder that it is given, again and again until stdin closes.
"""

import json
import select
import sys
from pathlib import Path

import pyarrow.parquet as pq

_POLL_SECONDS = 0.02


def whole_run(home):
    """Return the path in the pointer, after checking that each table of that run has all its rows."""
    run_path = json.loads((home / "latest.json").read_text())["run"]
    manifest = json.loads((home / run_path / "manifest.json").read_text())
    for table, row_count in manifest["rows"].items():
        files = (home / run_path / table).glob("*.parquet")
        assert sum(pq.read_metadata(file).num_rows for file in files) == row_count, f"{run_path}/{table}"
    return run_path


def leftovers(*homes):
    """Return what finished jobs must not leave: entries without a manifest, then leases and draft files."""
    entries = []
    files = []
    for home in homes:
        entries += [*home.glob("runs/*"), *home.glob("batches/*")]
        files += [*home.glob(".leases/*"), *home.glob(".*.draft")]
    unfinished = [entry for entry in entries if not (entry / "manifest.json").exists()]
    return sorted(unfinished) + files


def _stdin_closes_soon():
    readable, _, _ = select.select([sys.stdin], [], [], _POLL_SECONDS)
    return bool(readable)


if __name__ == "__main__":
    while not _stdin_closes_soon():
        for folder in sys.argv[1:]:
            whole_run(Path(folder))
