"""Delivery beside the fit, for docs/performance.md: python benchmarks/delivery.py

It starts the servers that `make test-services` installs.
"""

import json
import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from commands import ROOT, compile_kernels, job, latest_run
from logs import STANDARD, events_in, generated
from tables import Rows, print_tables

sys.path.append(str(ROOT))

from tests.support import servers

DESTINATIONS = {
    "Postgres": "deliver.postgres.url_env=SHOP_DB",
    "Redis": "deliver.redis.url_env=SHOP_CACHE",
    "The catalog": "deliver.catalog.prefix=recs_",
}


def delivery() -> Rows:
    """Whole commands on the standard log: FIRE's job, and then --deliver twice to each destination"""
    yield ["Command", "Rows", "Seconds, the first time", "Over the old lists", "Against the job"]
    compile_kernels()
    flags = events_in(generated(STANDARD))
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),  # The metastore is made here.
        servers.postgres() as os.environ["SHOP_DB"],
        servers.redis() as os.environ["SHOP_CACHE"],
    ):
        fit = job("fire", out := Path(folder, "out"), *flags).seconds
        counts = json.loads((latest_run(out / "fire") / "manifest.json").read_text())["rows"]
        rows = f"{counts['recommendations'] + counts['similar_items']:,}"
        yield ["The job", rows, round(fit), "", ""]
        for title, setting in DESTINATIONS.items():
            first, again = (job("fire", out, "--deliver", *flags, setting).seconds for _ in range(2))
            yield [title, rows, round(first), round(again), f"{max(first, again) / fit:.2f}×"]


if __name__ == "__main__":
    print_tables(__doc__, delivery)
