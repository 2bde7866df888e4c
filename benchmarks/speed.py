"""Our jobs beside their peers, for docs/performance.md: python benchmarks/speed.py [TABLE ...]

Beside a peer, a command's time is the median of three runs. TURNS=1 in the environment gives a quick look.
"""

import os
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from commands import FIXED, ROOT, Cost, compile_kernels, job, latest_run, measured, median_costs, step_seconds
from logs import (
    HOME,
    SMALL,
    STANDARD,
    TINY,
    TestedLog,
    events_in,
    generated,
    globo_with_a_day_to_test,
    tables_in,
    with_a_week_to_test,
)
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from tables import Rows, print_tables

import dfm_spark
import fire_spark
from recs_core import Settings
from recs_core.config.evaluation import PRESENT
from recs_core.config.periods import requested_period
from recs_core.spark.session import start_spark
from recs_eval.backtest import backtest

HERE, OUT = Path(__file__).parent, HOME / "speed"
HEAP = "--driver-memory=4g"  # ALS spills with less.
CORES = os.cpu_count() or 1
BEST_BLOCKS = 2 * CORES  # By the table `blocks`.
ALS = "MLlib's ALS"
IMPLICIT = "`implicit`, without Spark"
OURS = {
    "FIRE": ("fire",),
    "FIRE, fixed blend": ("fire", FIXED),
    "DFM": ("dfm",),
    "DFM, codes alone": ("dfm", FIXED, "dfm.rerank=0"),
}


def blocks() -> Rows:
    """MLlib's ALS on the standard log, by its number of blocks"""
    yield ["Blocks", "Seconds"]
    for count in (CORES, 2 * CORES, 4 * CORES):
        yield [count, round(_als(with_a_week_to_test().training / "events", count).seconds)]


def peers() -> Rows:
    """Whole commands on the standard log, and NDCG@10 on the week after it"""
    return _beside_peers(with_a_week_to_test())


def globo() -> Rows:
    """Whole commands on Globo's real clicks, and NDCG@10 on the day after them"""
    log = globo_with_a_day_to_test()
    return _beside_peers(log, f"period.length={log.period_length}")


def scoring() -> Rows:
    """FIRE's step of scoring and writing lists, as if it took all of users × items × rank"""
    yield ["Seconds", "GFLOP/s", "Of a float32 matrix product", "Share"]
    job("fire", OUT, *events_in(generated(STANDARD)), FIXED)
    seconds, rank = step_seconds(OUT / "fire")["recommendations"], Settings().fire.rank
    queries, vectors = (np.ones((rows, rank), np.float32) for rows in (512, STANDARD.items))
    scores, best = queries @ vectors.T, np.inf
    for _ in range(20):
        started = time.perf_counter()
        np.matmul(queries, vectors.T, out=scores)
        best = min(best, time.perf_counter() - started)
    ours, dense = 2e-9 * STANDARD.users * vectors.size / seconds, 2e-9 * len(queries) * vectors.size / best
    yield [f"{seconds:.1f}", round(ours), round(dense), f"{ours / dense:.0%}"]


def tiny() -> Rows:
    """Seconds of FIRE's default job on 4,000 events, beside a Spark job that copies them through Python"""
    yield ["FIRE", "The copy", "Ratio"]
    log = generated(TINY)
    compile_kernels()
    costs = median_costs(
        {
            "FIRE": partial(job, "fire", OUT / "tiny", *events_in(log)),
            "copy": partial(measured, "spark-submit", HERE / "copy_peer.py", log / "events", OUT / "copy"),
        }
    )
    ours, theirs = costs["FIRE"].seconds, costs["copy"].seconds
    yield [f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.1f}×"]


def rules() -> Rows:
    """Seconds of the whole command on 1 million generated events with features, the best of three"""
    yield ["Model", "No rules", "All rules", "More time"]
    folder = generated(SMALL)
    plain = ["--config", ROOT / "conf/sample.toml", *tables_in(folder)]
    ruled = [
        "--config",
        ROOT / "conf/shop-rules.toml",
        *tables_in(folder),
        f"output.exclude={folder}/blocked",
    ]
    for model in ("fire", "dfm"):
        runs = [
            [job(model, HOME / "rules", *flags, FIXED).seconds for flags in (plain, ruled)] for _ in range(3)
        ]
        without, under = map(min, zip(*runs, strict=True))
        yield [model, round(without), round(under), f"{under / without - 1:+.0%}"]


def subsets(spark: SparkSession) -> Rows:
    """Seconds for the lists of some users, from a model fitted on 10 million generated events"""
    sizes = [1, 100, 20_000, STANDARD.users]
    yield ["Model", *(f"{size:,}" for size in sizes)]
    events = spark.read.parquet(str(generated(STANDARD) / "events"))
    settings = {"events": {"time": "time"}, "dfm": {"rounds": 1}, "ranker": {"enabled": False}}
    for name, package in (("fire", fire_spark), ("dfm", dfm_spark)):
        model, seconds = package.fit(events, settings), []
        for size in [1000, *sizes]:  # The first answer also leaves the blocks ready.
            started = time.perf_counter()
            model.recommendations(spark.range(size).toDF("user")).write.format("noop").save(mode="append")
            seconds.append(f"{time.perf_counter() - started:.1f}")
        model.close()
        yield [name, *seconds[1:]]


def _beside_peers(log: TestedLog, *our_settings: str) -> Rows:
    yield ["Command", "Seconds", "Speed against ALS", "NDCG@10", "JVM MB", "Python MB"]
    compile_kernels()
    OUT.mkdir(exist_ok=True)
    events = log.training / "events"
    paths = {ALS: OUT / "als-unseen", IMPLICIT: OUT / "implicit.parquet"}
    commands = {
        ALS: partial(_als, events, BEST_BLOCKS),
        IMPLICIT: partial(measured, "python", HERE / "implicit_peer.py", events, paths[IMPLICIT]),
    }
    with tempfile.TemporaryDirectory() as folder:
        for title, (model, *settings) in OURS.items():
            flags = [*events_in(log.training), *our_settings, *settings]
            commands[title] = partial(job, model, _folder_for(title, folder), *flags, options=[HEAP])
        costs = median_costs(commands)
        for title, (model, *_) in OURS.items():
            paths[title] = latest_run(_folder_for(title, folder) / model) / "recommendations"

        spark = start_spark("benchmark")
        _unseen(spark, OUT / "als", log.training).write.parquet(str(paths[ALS]), mode="overwrite")
        for title, cost in costs.items():
            ratio = f"{costs[ALS].seconds / cost.seconds:.1f}×"
            ndcg = _ndcg(spark, paths[title], log)
            yield [title, round(cost.seconds), ratio, ndcg, cost.jvm_mb, cost.python_mb]
        spark.stop()


def _folder_for(title: str, parent: str) -> Path:
    return Path(parent, str(list(OURS).index(title)))


def _als(events: Path, blocks: int) -> Cost:
    return measured("spark-submit", HEAP, HERE / "als_peer.py", events, OUT / "als", blocks)


def _unseen(spark: SparkSession, lists: Path, log: Path) -> DataFrame:
    """MLlib's lists hold seen items, which would count against it."""
    ranked = spark.read.parquet(str(lists)).select("user", F.posexplode("recommendations.item"))
    return ranked.toDF("user", "rank", "item").join(
        spark.read.parquet(str(log / "events")), ["user", "item"], "left_anti"
    )


def _ndcg(spark: SparkSession, lists: Path, log: TestedLog) -> float:
    settings = Settings(
        events={"path": str(log.whole / "events"), "time": "time"},
        period={"length": log.period_length},
        output={"path": str(OUT)},
        evaluation={"models": [], "k": [10], "recommendations": {"path": str(lists)}},
    )
    period = requested_period(log.last_training_period, settings)
    return backtest(spark, settings, period).value(PRESENT, "ndcg")


if __name__ == "__main__":
    print_tables(__doc__, blocks, peers, globo, scoring, tiny, rules, subsets)
