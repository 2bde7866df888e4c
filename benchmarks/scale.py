"""Our jobs on larger and harder logs, for docs/performance.md: python benchmarks/scale.py [TABLE ...]"""

import tempfile
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from commands import (
    FIXED,
    Cost,
    compile_kernels,
    job,
    latest_manifest,
    latest_run,
    measured,
    median_costs,
    nightly_job,
    step_seconds,
)
from logs import (
    HOME,
    STANDARD,
    embedded_items,
    events_in,
    generated,
    in_deliveries,
    in_one_file,
    skewed,
    tables_in,
)
from standalone import Cluster, standalone
from steps import StepCost, job_by_step
from tables import Rows, print_table, print_tables

from recs_core import Settings
from recs_core.numerics.arrow import as_matrix
from recs_core.sample.shop import Shop

OUT, MODELS = HOME / "scale", ("fire", "dfm")
HEADER = ["Model", "Seconds", "Against the standard log", "JVM MB", "Python MB", "Against it", "Driver MB"]


def standard() -> Rows:
    """The standard log, with the default heap"""
    yield ["Model", "Step", *StepCost._fields]
    for model in MODELS:
        cost, steps = _standard(model, 0)
        yield [
            model,
            f"all, in {cost.jvm_mb} MB of JVM and {cost.driver_mb} of driver",
            round(cost.seconds),
            cost.python_mb,
            "",
        ]
        yield from _step_rows(model, steps)


def features() -> Rows:
    """With a categorical feature on each side. The fastest of three runs, in turns with the standard log."""
    columns = 'users.categorical=["country"]', 'items.categorical=["category"]', "events.time=time"
    return _compared([*tables_in(generated(STANDARD)), *columns], turns=3)


def skew() -> Rows:
    """With one user who has a million events, and one item that every user has"""
    return _compared(events_in(skewed()))


def sizes() -> Rows:
    """FIRE's fixed blend on the standard log, and with 10 and 100 times its users. It needs 70 GB of disk."""
    yield ["Events", "Seconds", "Driver MB", "Python MB", "JVM MB", "Disk MB"]
    compile_kernels()
    by_step = [["Events", "Step", *StepCost._fields]]
    for shop in map(_with_more_users, (1, 10, 100)):
        with tempfile.TemporaryDirectory() as output:
            cost, steps = job_by_step("fire", Path(output), *events_in(generated(shop)), FIXED)
        events = f"{shop.events:,}"
        yield [events, round(cost.seconds), cost.driver_mb, cost.python_mb, cost.jvm_mb, cost.disk_mb]
        by_step += _step_rows(events, steps)
    print_table("By step", iter(by_step))


def growth() -> Rows:
    """FIRE with default settings and the default heap, on the standard log and with ten times its users"""
    yield ["Events", "Seconds", "Against the first", "Peak MB, JVM and Python", "Against the first"]
    compile_kernels()
    shops = [STANDARD, _with_more_users(10)]
    commands = {
        shop.events: partial(job, "fire", OUT / "growth", *events_in(generated(shop))) for shop in shops
    }
    costs = median_costs(commands)
    first = costs[STANDARD.events]
    for events, cost in costs.items():
        peak = cost.jvm_mb + cost.python_mb
        time_ratio = f"{cost.seconds / first.seconds:.1f}×"
        memory_ratio = f"{peak / (first.jvm_mb + first.python_mb):.2f}×"
        yield [f"{events:,}", round(cost.seconds), time_ratio, peak, memory_ratio]


def catalogues() -> Rows:
    """Default runs on growing catalogues, with 5 events an item: a fit, and then an update that adds 1%"""
    yield ["Model", "Items", "Run", "Seconds", "Driver MB", "Disk MB"]
    compile_kernels()
    for item_count, model in product((100_000, 300_000, 1_000_000), MODELS):
        shop = Shop(5 * item_count, item_count // 10, item_count)
        with tempfile.TemporaryDirectory() as folder:
            # Some items have no event, so the items table is needed to reach the count.
            settings = [
                f"items.path={generated(shop)}/items",
                f"history.path={folder}/history",
            ]
            for delivery in in_deliveries(shop, 1):
                cost = nightly_job(model, Path(folder), f"events.path={delivery}", *settings)
                kind = latest_manifest(Path(folder, model))["update"]["kind"]
                yield [model, f"{item_count:,}", kind, round(cost.seconds), cost.driver_mb, cost.disk_mb]


def shuffles() -> Rows:
    """MB that DFM's training shuffles, on logs with 50 events a user"""
    yield ["Events", "Items", "Six rounds on real values", "A round on codes"]
    for shop in (Shop(3_000_000, 60_000, 15_000), STANDARD, Shop(30_000_000, 600_000, 150_000)):
        _, steps = job_by_step("dfm", OUT, *events_in(generated(shop)), FIXED, "dfm.rounds=1")
        shuffled = [steps[name].shuffle_mb for name in ("real-valued start", "discrete rounds")]
        yield [f"{shop.events:,}", f"{shop.items:,}", *shuffled]


def heap() -> Rows:
    """Ten runs of FIRE in a row with the ranker and the default heap, on 30 million events in one file"""
    yield ["Run", "Seconds", "JVM MB", "Python MB"]
    log = in_one_file(Shop(30_000_000, 600_000, 50_000))
    for number in range(1, 11):
        cost = job("fire", OUT / "heap", *events_in(log))  # A run that fails ends the benchmark.
        yield [number, round(cost.seconds), cost.jvm_mb, cost.python_mb]


def embeddings() -> Rows:
    """FIRE with 384 numbers for each of 100,000 items, and 1 million events"""
    yield ["Seconds", "Of them for the similarities", "Python MB", "Exact neighbours found, of 500 items"]
    shop, side = Shop(1_000_000, 20_000, 100_000), Settings().fire.item_side
    table = embedded_items(shop, 384)
    flags = [*events_in(generated(shop)), f"items.path={table}", 'items.vector=["embedding"]', FIXED]
    cost = job("fire", OUT, *flags)
    vectors = as_matrix(pq.read_table(table).sort_by("item")["embedding"]).astype(float)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    found = pq.read_table(latest_run(OUT / "fire") / "model/item_similarity")["neighbours"]
    shares = []
    for item, cosines in enumerate(vectors[:500] @ vectors.T):
        nearest = np.argpartition(-cosines, side.neighbours)[: side.neighbours]
        shares.append(np.isin(nearest[cosines[nearest] >= side.threshold], found[item].as_py()))
    seconds = cost.seconds, step_seconds(OUT / "fire")["item side"]
    yield [*map(round, seconds), cost.python_mb, f"{np.concatenate(shares).mean():.1%}"]


def executors() -> Rows:
    """FIRE with default settings on the standard log, on a standalone cluster. It needs `make dist`."""
    yield ["Executors", "Seconds", "Speed against one"]
    log = events_in(generated(STANDARD))

    def run(cluster: Cluster, cores: int) -> Cost:
        with tempfile.TemporaryDirectory() as output:
            return measured(*cluster.submit("fire", *log, f"output.path={output}", cores=cores))

    with tempfile.TemporaryDirectory() as folder, standalone(Path(folder), confined=True) as cluster:
        run(cluster, cores=2)  # This compiles the executors' kernels.
        costs = median_costs({cores: partial(run, cluster, cores) for cores in (1, 2)})
    for cores, cost in costs.items():
        yield [cores, round(cost.seconds), f"{costs[1].seconds / cost.seconds:.2f}×"]


def _with_more_users(factor: int) -> Shop:
    return replace(STANDARD, events=factor * STANDARD.events, users=factor * STANDARD.users)


@cache
def _standard(model: str, turn: int) -> tuple[Cost, dict[str, StepCost]]:
    """The tables share each turn's run."""
    compile_kernels()
    return job_by_step(model, OUT, *events_in(generated(STANDARD)), FIXED)


def _compared(flags: list[str], turns: int = 1) -> Rows:
    yield HEADER
    by_step = [["Model", "Step", *StepCost._fields]]
    for model in MODELS:
        runs = [(_standard(model, turn), job_by_step(model, OUT, *flags, FIXED)) for turn in range(turns)]
        (usual, _), (cost, steps) = (min(x, key=lambda run: run[0].seconds) for x in zip(*runs, strict=True))
        time, memory = f"{cost.seconds / usual.seconds:.2f}×", f"{cost.python_mb / usual.python_mb:.2f}×"
        yield [model, round(cost.seconds), time, cost.jvm_mb, cost.python_mb, memory, cost.driver_mb]
        by_step += _step_rows(model, steps)
    print_table("By step", iter(by_step))


def _step_rows(model: str, steps: dict[str, StepCost]) -> list[list[object]]:
    return [[model, name, f"{x.seconds:.1f}", *x[1:]] for name, x in steps.items() if x.seconds >= 0.5]


if __name__ == "__main__":
    print_tables(
        __doc__,
        standard,
        features,
        skew,
        sizes,
        growth,
        catalogues,
        shuffles,
        heap,
        embeddings,
        executors,
    )
