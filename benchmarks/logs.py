"""Generated logs, each written once and kept under out/bench/."""

from pathlib import Path

from commands import ROOT, measured

from recs_core.kernels.shop import Shop

HOME = ROOT / "out" / "bench"
SMALL = Shop(1_000_000, 20_000, 10_000)
STANDARD = Shop(10_000_000, 200_000, 50_000)


def generated(shop: Shop) -> Path:
    folder = HOME / f"{shop.events}-{shop.users}-{shop.items}"
    if not (folder / "events" / "_SUCCESS").exists():
        sizes = [f"--{name}={size}" for name, size in vars(shop).items()]
        measured("python", "-m", "recs_core.sample", folder, *sizes)
    return folder


def events_in(folder: Path) -> list[str]:
    return ["--set", f"events.path={folder}/events", "events.time=time"]


def tables_in(folder: Path) -> list[str]:
    return ["--set", *(f"{name}.path={folder}/{name}" for name in ("events", "users", "items"))]
