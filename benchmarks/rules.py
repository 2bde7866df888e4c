"""Prints the tables of docs/rules.md and docs/from-als.md: python benchmarks/rules.py [TABLE ...]"""

import time
from pathlib import Path

import pandas as pd
from commands import FIXED, ROOT, job
from logs import HOME, SMALL, STANDARD, generated, tables_in
from pyspark.sql import SparkSession
from quality import settings_of
from tables import Rows, print_tables
from updates import JOBS, retail_lines, run

import dfm_spark
import fire_spark

EMBEDDED = Path("data/online-retail-embedded.parquet")  # From the recipe in docs/input.md.
SLOTS = 2


def new_items(spark: SparkSession) -> Rows:
    """Online Retail: two slots for the items unsold by November, among users who then buy one of them"""
    yield ["Model", "Descriptions as", "Items", "Users", "Precision", "Of a random pick", "Ratio"]
    lines, times = retail_lines()
    plain = settings_of("online-retail", f"output.new_item_slots={SLOTS}", FIXED)
    sales = (lines.CustomerID != "") & (lines.Quantity.astype(int) > 0)
    before, after = lines[sales & (times < "2011-11")], lines[sales & (times.dt.to_period("M") == "2011-11")]
    unsold = set(pd.read_csv(plain.items.path, dtype=str).StockCode) - set(before.StockCode)
    bought = after[after.StockCode.isin(unsold) & after.CustomerID.isin(before.CustomerID)]
    hits = set(zip(bought.CustomerID, bought.StockCode, strict=True))
    users, kinds = bought.CustomerID.nunique(), {"TF-IDF": plain}
    if EMBEDDED.exists():
        embedded = {"path": str(EMBEDDED), "id": "StockCode", "vector": ["embedding"]}
        kinds["embeddings"] = plain.changed({"items": embedded})
    for model in JOBS:
        for kind, settings in kinds.items():
            lists = pd.read_parquet(f"{run(spark, model, settings, '2011-10').path}/recommendations")
            last = lists[lists["rank"] > settings.output.top_n - SLOTS]
            precision = len(hits & set(zip(last.user, last.item, strict=True))) / SLOTS / users
            chance = len(hits) / len(unsold) / users
            yield [model, kind, len(unsold), users, precision, chance, f"{precision / chance:.1f}×"]


def cost() -> Rows:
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
    for model in JOBS:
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
        model.unpersist()
        yield [name, *seconds[1:]]


if __name__ == "__main__":
    print_tables(__doc__, new_items, cost, subsets)
