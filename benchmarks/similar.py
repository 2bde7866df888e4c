"""Similar items as the catalogue grows, for docs/performance.md: python benchmarks/similar.py"""

import tempfile
import time
from unittest.mock import patch

import numpy as np
from logs import generated
from pyspark.sql import SparkSession
from tables import Rows, print_tables

from recs_core import Settings
from recs_core.console import StepTimer
from recs_core.pipeline.fit import fit
from recs_core.pipeline.fitted import FittedModel
from recs_core.pipeline.ingest import read_dataset
from recs_core.pipeline.recommend import similar_items
from recs_core.sample.shop import Shop
from recs_core.scorer import Candidates
from recs_core.spark.backend import Backend
from recs_models.registry import MODELS

SHOPS = Shop(2_000_000, 40_000, 100_000), Shop(20_000_000, 400_000, 1_000_000)
CHECKED_ITEMS = 2000


def similar(spark: SparkSession) -> Rows:
    """Seconds to find and write similar items, and their recall@20 against the exact search"""
    yield ["Model", *(f"{x} at {shop.items:,}" for shop in SHOPS for x in ("Seconds", "Recall")), "Ratio"]
    for model in ("fire", "dfm"):
        small, large = (_measured(spark, model, shop) for shop in SHOPS)
        cells = [x for seconds, recall in (small, large) for x in (f"{seconds:.1f}", recall)]
        yield [model, *cells, f"{large[0] / small[0]:.1f}×"]


def _measured(spark: SparkSession, model: str, shop: Shop) -> tuple[float, float]:
    log = generated(shop)
    events = {"path": f"{log}/events", "time": "time"}
    settings = Settings(events=events, items={"path": f"{log}/items"}, ranker={"enabled": False})
    with Backend(spark) as backend, tempfile.TemporaryDirectory() as folder:
        data = read_dataset(settings, None, backend, StepTimer(spark))
        fitted = fit(MODELS[model], data)
        table = similar_items(fitted)
        recall, started = _recall(fitted), time.perf_counter()  # That has also compiled the kernels.
        table.write.parquet(f"{folder}/similar")
        return time.perf_counter() - started, recall


def _recall(fitted: FittedModel) -> float:
    maker = fitted.list_maker.value
    items = np.random.default_rng(0).choice(len(maker.item_ids), CHECKED_ITEMS, replace=False)

    def lists() -> np.ndarray:
        return Candidates.concatenate(
            maker.scorer.similar_items(items, maker.item_constraints.for_similar_items(items))
        ).items

    with patch("recs_core.tables.similar_items.EXACT_ITEMS", np.inf):
        exact = lists()
    return float(np.mean([np.isin(theirs, ours) for ours, theirs in zip(lists(), exact, strict=True)]))


if __name__ == "__main__":
    print_tables(__doc__, similar)
