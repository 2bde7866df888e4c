"""The benchmarks' logs, each written once and kept under out/bench/. All but Globo are generated."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from commands import ROOT, measured

from recs_core.numerics.arrow import as_lists
from recs_core.numerics.ranges import chunks
from recs_core.sample.shop import Shop

HOME = ROOT / "out" / "bench"
TINY = Shop(4_000, 400, 200)
SMALL = Shop(1_000_000, 20_000, 10_000)
STANDARD = Shop(10_000_000, 200_000, 50_000)
LAST_WEEK = datetime(2024, 6, 24, tzinfo=UTC)
_GLOBOS_LAST_DAY = datetime(2017, 10, 16, tzinfo=UTC)  # After it there is only a thin tail.
_ROWS_A_FILE = 1_000_000


class TestedLog(NamedTuple):
    """A log to make lists from, and a later period to score them on. Each folder has `events`."""

    training: Path
    whole: Path
    period_length: str
    last_training_period: str


def generated(shop: Shop) -> Path:
    folder = HOME / f"{shop.events}-{shop.users}-{shop.items}-{shop.visit}"
    if not (folder / "events" / "_SUCCESS").exists():
        sizes = [f"--{name}={size}" for name, size in vars(shop).items()]
        measured("python", "-m", "recs_core.sample", folder, *sizes)
    return folder


def with_a_week_to_test() -> TestedLog:
    """The standard log, and the same with one more week."""
    whole = generated(replace(STANDARD, events=10_450_000))
    return TestedLog(_before(LAST_WEEK, whole, "before-the-last-week"), whole, "week", "2024-W25")


def globo_with_a_day_to_test() -> TestedLog:
    """Globo's real clicks, which must be in data/, as docs/quality.md describes."""
    whole = _derived(HOME / "globo" / "events", lambda: pq.read_table("data/globo/events.parquet")).parent
    return TestedLog(
        _before(_GLOBOS_LAST_DAY, whole, "globo-before-the-last-day"), whole, "day", "2017-10-15"
    )


def in_deliveries(shop: Shop, count: int) -> list[Path]:
    """A log in folders: all but its latest events, and then `count` deliveries that each add 1% to it."""
    home = HOME / f"{generated(shop).name}-in-{count}-deliveries"
    folders = [home / f"{number:02}" for number in range(count + 1)]
    if not (folders[-1] / "_SUCCESS").exists():
        events = _events(generated(shop))
        times = events["time"].cast(pa.int64()).to_numpy()
        cuts = np.quantile(times, 1.01 ** np.arange(-count, 0.0))
        numbers = np.searchsorted(cuts, times)
        for number, folder in enumerate(folders):
            _derived(folder, partial(events.filter, numbers == number))
    return folders


def skewed() -> Path:
    """The standard log with a million of its events given to one user, and one item to every user."""

    def changed() -> pa.Table:
        events = _events(generated(STANDARD))
        users, items = (np.array(events[name]) for name in ("user", "item"))
        users[np.random.default_rng(0).choice(len(users), 1_000_000, replace=False)] = 0
        items[np.unique(users, return_index=True)[1]] = 0
        return pa.table({"user": users, "item": items, "time": events["time"]})

    return _derived(HOME / "skewed" / "events", changed).parent


def in_one_file(shop: Shop) -> Path:
    folder = HOME / f"one-file-{shop.events}"
    return _derived(folder / "events", lambda: _events(generated(shop)), rows_a_file=shop.events).parent


def embedded_items(shop: Shop, length: int) -> Path:
    """Vectors that all differ, in clusters of about 500 whose cosines lie around 0.6."""

    def table() -> pa.Table:
        random = np.random.default_rng(0)
        centres = random.standard_normal((shop.items // 500, length), np.float32)
        vectors = centres[random.integers(len(centres), size=shop.items)]
        vectors += np.float32(0.8) * random.standard_normal(vectors.shape, np.float32)
        return pa.table({"item": np.arange(shop.items), "embedding": as_lists(vectors)})

    return _derived(generated(shop) / f"embedded-{length}", table, rows_a_file=10_000)


def events_in(folder: Path) -> list[str]:
    return ["--set", f"events.path={folder}/events", "events.time=time"]


def tables_in(folder: Path) -> list[str]:
    return ["--set", *(f"{name}.path={folder}/{name}" for name in ("events", "users", "items"))]


def _events(folder: Path) -> pa.Table:
    events = pq.read_table(folder / "events", columns=["user", "item", "time"])
    return events.set_column(2, "time", events["time"].cast(pa.timestamp("us", "UTC")))


def _before(end: datetime, log: Path, name: str) -> Path:
    def earlier() -> pa.Table:
        events = _events(log)
        return events.filter(pc.less(events["time"], end))

    return _derived(HOME / name / "events", earlier).parent


def _derived(folder: Path, make: Callable[[], pa.Table], rows_a_file: int = _ROWS_A_FILE) -> Path:
    if not (folder / "_SUCCESS").exists():
        table = make()
        folder.mkdir(parents=True, exist_ok=True)
        for number, rows in enumerate(chunks(len(table), rows_a_file)):
            pq.write_table(table[rows], folder / f"{number}.parquet")
        (folder / "_SUCCESS").touch()
    return folder
