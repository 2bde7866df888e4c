"""Named lists, for docs/pages.md: python benchmarks/pages.py [TABLE ...]

The public logs must be in data/, as docs/quality.md describes.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from commands import compile_kernels, job, latest_run
from logs import STANDARD, events_in, generated
from pyspark.sql import SparkSession
from quality import settings_of
from replay import online_retail
from tables import Rows, print_tables

from recs_core.app.job import run_period
from recs_core.config.periods import requested_period
from recs_models.registry import MODELS

_FILTERS = {"tenth": "item % 10 = 0", "hundredth": "item % 100 = 1", "cheap": "price < 10"}
_TOP_N = 10


def cost() -> Rows:
    """Seconds of FIRE's whole command on the standard log, without and with named lists of ten items"""
    yield ["Lists", "Seconds", "Against no named list", "Each table's seconds"]
    compile_kernels()
    log = generated(STANDARD)
    flags = [*events_in(log), f"items.path={log}/items"]
    cases = {
        "None": [],
        "Three filters": [f"lists.{name}={{eligible='{sql}',top_n=10}}" for name, sql in _FILTERS.items()],
        "Three categories for each user": ["lists.aisles={per='category',top_n=10}"],
    }
    plain = None
    for title, lists in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            seconds = job("fire", Path(folder), *flags, *lists).seconds
            steps = json.loads((latest_run(Path(folder, "fire")) / "manifest.json").read_text())["seconds"]
        plain = plain or seconds
        tables = ", ".join(f"{steps[name]:.0f}" for name in steps if name.startswith("recommendations"))
        yield [title, round(seconds), f"{seconds / plain:.2f}×", tables]


def tenth(spark: SparkSession) -> Rows:
    """NDCG@10 in Online Retail's November, of lists from a tenth of the products and on that tenth's sales"""
    yield ["Model", "Users", "Its lists", "Trending items", "Ratio"]
    events = online_retail().events
    is_past = events.time < "2011-11-01"
    november = events[~is_past & (events.time < "2011-12-01")][["user", "item"]].drop_duplicates()
    new_pairs = november.merge(
        events[is_past][["user", "item"]].drop_duplicates(), how="left", indicator=True
    )
    hits = new_pairs[(new_pairs["_merge"] == "left_only") & new_pairs.item.str.endswith("7")]

    ndcgs = {model: _ndcgs(_lists_from_a_tenth(spark, model), hits) for model in ("trending", "fire", "dfm")}
    for model in ("fire", "dfm"):
        ours, rivals = ndcgs[model].mean(), ndcgs["trending"].mean()
        yield [model, len(ndcgs[model]), ours, rivals, f"{ours / rivals:.2f}×"]


def _lists_from_a_tenth(spark: SparkSession, model: str) -> pd.DataFrame:
    """Run a model's job through October, and return its lists from the products whose code ends in 7."""
    with tempfile.TemporaryDirectory() as folder:
        tenth = f"lists.tenth={{eligible=\"StockCode LIKE '%7'\",top_n={_TOP_N}}}"
        settings = settings_of("online-retail", f"output.path={folder}", tenth)
        run_period(MODELS[model], spark, settings, requested_period("2011-10", settings))
        return pd.read_parquet(latest_run(Path(folder, model)) / "recommendations_tenth").astype(
            {"user": str}
        )


def _ndcgs(lists: pd.DataFrame, hits: pd.DataFrame) -> pd.Series:
    """Return the NDCG of each user who has a list and a hit."""
    hits = hits[hits.user.isin(lists.user)]
    ideal_dcgs = np.cumsum(1 / np.log2(np.arange(_TOP_N) + 2))
    found = lists.merge(hits, on=["user", "item"])
    dcgs = (1 / np.log2(found["rank"] + 1)).groupby(found.user).sum()
    hit_counts = hits.groupby("user").size().clip(upper=_TOP_N)
    return dcgs.reindex(hit_counts.index, fill_value=0) / ideal_dcgs[hit_counts - 1]


if __name__ == "__main__":
    print_tables(__doc__, cost, tenth)
