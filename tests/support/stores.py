"""What must hold of the stores, seen as another program sees them. As a script, it polls pointers."""

import json
import sys
from pathlib import Path

import pyarrow.parquet as pq


def whole_run(home):
    """The name of the latest run, once all its tables have been counted."""
    name = json.loads((home / "latest.json").read_text())["run"]
    for table, rows in json.loads((home / name / "manifest.json").read_text())["rows"].items():
        files = (home / name / table).glob("*.parquet")
        assert sum(pq.read_metadata(file).num_rows for file in files) == rows, f"{name}/{table}"
    return name


def leftovers(*homes):
    entries = [x for home in homes for shelf in ("runs", "batches") for x in home.glob(f"{shelf}/*")]
    unfinished = [entry for entry in entries if not (entry / "manifest.json").exists()]
    return sorted(unfinished) + [
        file for home in homes for file in (*home.glob(".leases/*"), *home.glob(".*.draft"))
    ]


if __name__ == "__main__":
    import select

    while not select.select([sys.stdin], [], [], 0.02)[0]:
        for folder in sys.argv[1:]:
            whole_run(Path(folder))
