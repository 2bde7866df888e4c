"""Delivery beside the fit, for docs/performance.md: python benchmarks/delivery.py [TABLE ...]

It starts the servers that `make test-services` installs.
"""

import json
import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import pyarrow.parquet as pq
from commands import FIXED, ROOT, compile_kernels, job, latest_run
from logs import STANDARD, events_in, generated
from tables import Rows, print_tables

from recs_core.sample.shop import Shop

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


def changed_lists() -> Rows:
    """Seconds to export FIRE's run on 30 million events, when 4% of its users' lists have changed"""
    yield ["Destination", "All rows", "The changed lists", "Ratio"]
    compile_kernels()
    log = generated(Shop(30_000_000, 600_000, 50_000, visit=20))
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.postgres() as os.environ["SHOP_DB"],
        servers.redis() as os.environ["SHOP_CACHE"],
    ):
        out = Path(folder, "out")
        flags = [*events_in(log), f"history.path={folder}/history", FIXED]
        destinations = {title: DESTINATIONS[title] for title in ("Postgres", "Redis")}
        job("fire", out, *flags, *destinations.values())

        # Blocking the first item of every 25th user changes those lists alone.
        lists = pq.read_table(latest_run(out / "fire") / "recommendations", filters=[("rank", "=", 1)])
        pq.write_table(lists.select(["user", "item"])[::25], blocked := Path(folder, "blocked.parquet"))
        job("fire", out, *flags, f"output.exclude.path={blocked}")
        for title, setting in destinations.items():
            # The second export finds the destination at this run already, and so sends everything.
            changed, whole = (job("fire", out, "--deliver", *flags, setting).seconds for _ in range(2))
            yield [title, round(whole), round(changed), f"{whole / changed:.1f}×"]


if __name__ == "__main__":
    print_tables(__doc__, delivery, changed_lists)
