"""Similar items as the catalogue grows, for docs/performance.md: python benchmarks/similar.py"""

import tempfile
import time
from unittest.mock import patch

import numpy as np
from logs import generated
from pyspark.sql import SparkSession
from tables import Rows, print_tables

from recs_core import Settings, pipeline
from recs_core.console import Steps
from recs_core.encoding.tables import encode
from recs_core.engine import Backend
from recs_core.kernels.shop import Shop
from recs_core.model import Candidates
from recs_core.ranking.top_n import TopN
from recs_core.reading import open_inputs
from recs_models.settings import MODELS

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
        data = encode(open_inputs(spark, settings, None), settings, backend, Steps(spark))
        table = (top_n := pipeline.fit(MODELS[model], data)).similar_items()
        recall, started = _recall(top_n), time.perf_counter()  # That has also compiled the kernels.
        table.write.parquet(f"{folder}/similar")
        return time.perf_counter() - started, recall


def _recall(top_n: TopN) -> float:
    maker = top_n.maker.value
    items = np.random.default_rng(0).choice(len(maker.item_ids), CHECKED_ITEMS, replace=False)

    def lists() -> np.ndarray:
        return Candidates.gathered(maker.scorer.similar(items, maker.for_items.beside(items))).items

    with patch("recs_core.ranking.similar.EXACT_ITEMS", np.inf):
        exact = lists()
    return float(np.mean([np.isin(theirs, ours) for ours, theirs in zip(lists(), exact, strict=True)]))


if __name__ == "__main__":
    print_tables(__doc__, similar)
