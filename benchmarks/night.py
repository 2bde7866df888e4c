"""A night's run against a rebuild, for docs/updates.md: python benchmarks/night.py [TABLE ...]"""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from commands import compile_kernels, latest_manifest, nightly_job
from logs import in_deliveries
from tables import Rows, print_tables

from recs_core.sample.shop import Shop

VISITS = Shop(30_000_000, 600_000, 50_000, visit=20)
EVEN = Shop(30_000_000, 600_000, 50_000)
LARGE = Shop(100_000_000, 2_000_000, 50_000, visit=20)

_HEADER = ["Model", "Log", "Lists made anew", "Rebuild", "Night", "Ratio"]


class _Run(NamedTuple):
    seconds: float
    update: dict[str, Any]  # The manifest's.


def fire() -> Rows:
    """Seconds of FIRE's night that adds 1% to 30 million events, and of a rebuild"""
    yield _HEADER
    yield _one_night("fire", "visits", VISITS)
    yield _one_night("fire", "even", EVEN)


def dfm() -> Rows:
    """Seconds of DFM's night that adds 1% to 30 million events, and of a rebuild"""
    yield _HEADER
    yield _one_night("dfm", "visits", VISITS)


def large() -> Rows:
    """Seconds of FIRE's night that adds 1% to 100 million events, and of a rebuild"""
    yield _HEADER
    yield _one_night("fire", "visits", LARGE)


def fortnight() -> Rows:
    """Seconds of 14 nights of FIRE that each add 1%, up to 30 million events, with their refits"""
    yield ["Refits", "Lists made anew", "Rebuild, halfway", "Mean night", "Ratio"]
    compile_kernels()
    first, *deliveries = in_deliveries(VISITS, 14)
    with tempfile.TemporaryDirectory() as folder:
        _job("fire", [first], Path(folder), f"history.path={folder}/history")
        nights = [_job("fire", [path], Path(folder), f"history.path={folder}/history") for path in deliveries]
    rebuild = _rebuild("fire", [first, *deliveries[:7]])
    mean = sum(night.seconds for night in nights) / len(nights)
    refits = sum(night.update["kind"] == "refit" for night in nights)
    yield [refits, _share_made(nights), round(rebuild), round(mean), f"{rebuild / mean:.1f}×"]


def _one_night(model: str, title: str, shop: Shop) -> list[object]:
    compile_kernels()
    earlier, delivery = in_deliveries(shop, 1)
    with tempfile.TemporaryDirectory() as folder:
        _job(model, [earlier], Path(folder), f"history.path={folder}/history")
        night = _job(model, [delivery], Path(folder), f"history.path={folder}/history")
    assert night.update["kind"] == "update", night.update
    rebuild = _rebuild(model, [earlier, delivery])
    ratio = f"{rebuild / night.seconds:.1f}×"
    return [model, title, _share_made([night]), round(rebuild), round(night.seconds), ratio]


def _rebuild(model: str, folders: list[Path]) -> float:
    """Time the cheapest rebuild: with no history to append to, and no earlier run to compare with."""
    with tempfile.TemporaryDirectory() as output:
        return _job(model, folders, Path(output)).seconds


def _job(model: str, folders: list[Path], output: Path, *settings: str) -> _Run:
    """Run the model's job with default settings on the events in these folders, which lie side by side."""
    names = ",".join(folder.name for folder in folders)
    cost = nightly_job(model, output, f"events.path={folders[0].parent}/{{{names}}}", *settings)
    return _Run(cost.seconds, latest_manifest(output / model)["update"])


def _share_made(runs: list[_Run]) -> str:
    made = sum(run.update["lists_made"] for run in runs)
    carried = sum(run.update["lists_carried"] for run in runs)
    return f"{made / (made + carried):.1%}"


if __name__ == "__main__":
    print_tables(__doc__, fire, dfm, large, fortnight)
