"""`LocalRecommender`, for docs/visits.md: OPENBLAS_NUM_THREADS=1 python benchmarks/visits.py [TABLE ...]

The public logs must be in data/, as docs/quality.md describes.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from commands import job, latest_run
from logs import HOME, events_in, generated
from pyspark.sql import SparkSession
from quality import settings_of
from tables import Rows, print_tables

import dfm_spark
import fire_spark
from recs_core import LocalRecommender
from recs_core.app.job import run_period
from recs_core.sample.shop import Shop
from recs_models.registry import MODELS

_REQUESTS = 1000
_RECENT_ITEMS = 3
_HEADER = ["Model", "Items", "Seconds to load", "Request", "Median, ms", "99th percentile, ms"]


def latency() -> Rows:
    """Requests on one thread, at 50,000 generated items"""
    yield _HEADER
    for model in ("fire", "dfm"):
        yield from _latency_rows(model, Shop(2_000_000, 40_000, 50_000))


def latency_large() -> Rows:
    """Requests on one thread, at a million generated items"""
    yield _HEADER
    for model in ("fire", "dfm"):
        yield from _latency_rows(model, Shop(5_000_000, 100_000, 1_000_000))


def sessions(spark: SparkSession) -> Rows:
    """How often the top 20 hold a Yoochoose session's last item, given up to three before it"""
    yield ["Model", "Sessions", "basket_recommendations", "LocalRecommender"]
    clicks = pd.read_csv("data/yoochoose/test.tsv", sep="\t").sort_values("Time", kind="stable")
    items = clicks.drop_duplicates(["SessionId", "ItemId"]).groupby("SessionId").ItemId.agg(list)
    items = items[items.map(len) > 1]
    given = items.map(lambda session: session[:-1][-_RECENT_ITEMS:])
    last = items.map(lambda session: session[-1])
    rows = [(basket, item, place) for basket, recent in given.items() for place, item in enumerate(recent)]
    baskets = spark.createDataFrame(rows, "basket long, item long, position int")

    for name, package in (("fire", fire_spark), ("dfm", dfm_spark)):
        with tempfile.TemporaryDirectory() as folder:
            settings = settings_of("yoochoose", f"output.path={folder}", "output.save_model=true")
            run_period(MODELS[name], spark, settings, None)
            lists = package.load(spark, Path(folder, name)).basket_recommendations(baskets).toPandas()
            local = LocalRecommender(Path(folder, name))
        spark_hits = np.sum(lists.item.astype(int).to_numpy() == last[lists.basket].to_numpy())
        local_hits = sum(
            item in map(int, local.recommend(recent=recent)["item"].to_pylist())
            for recent, item in zip(given, last, strict=True)
        )
        yield [name, len(last), spark_hits / len(last), local_hits / len(last)]


def _latency_rows(model: str, shop: Shop) -> Rows:
    """Time requests of three kinds. Their users and items are those of random events."""
    log = generated(shop)
    output = HOME / f"served-{log.name}"
    job(model, output, *events_in(log), f"items.path={log}/items", "output.save_model=true")
    started = time.perf_counter()
    recommender = LocalRecommender(latest_run(output / model))
    load_seconds = f"{time.perf_counter() - started:.1f}"

    events = pd.read_parquet(log / "events", columns=["user", "item"])
    random = np.random.default_rng(0)
    users = random.choice(events.user, _REQUESTS).tolist()
    recents = random.choice(events.item, (_REQUESTS, _RECENT_ITEMS)).tolist()
    requests = {
        "A published list": [(user, []) for user in users],
        "A stranger's visit": [(None, recent) for recent in recents],
        "A known user's visit": list(zip(users, recents, strict=True)),
    }
    for title, visits in requests.items():
        milliseconds = []
        for visit in visits:
            started = time.perf_counter()
            recommender.recommend(*visit)
            milliseconds.append(1000 * (time.perf_counter() - started))
        percentiles = (f"{value:.1f}" for value in np.percentile(milliseconds, [50, 99]))
        yield [model, f"{shop.items:,}", load_seconds, title, *percentiles]


if __name__ == "__main__":
    print_tables(__doc__, latency, latency_large, sessions)
