"""Prints the table of similar items in docs/quality.md: python benchmarks/pairs.py"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from pyspark.sql import SparkSession
from quality import LAST_TRAINED, settings_of
from tables import Rows, print_tables

from recs_core import Settings, open_latest
from recs_core.app.job import run_period
from recs_core.config.periods import Period, requested_period
from recs_core.pipeline.ingest import open_log
from recs_models.registry import MODELS

LOGS = ("online-retail", "movietweetings")
K = 10
CASES_PER_USER = 5


def similar(spark: SparkSession) -> Rows:
    """Similar items: NDCG@10 on the next month's users, and the share of entries that two seeds agree on"""
    yield ["Log", "FIRE", "DFM", "FIRE's entries that another seed keeps"]
    for log in LOGS:
        # The ranker does not change similar items.
        settings = settings_of(log, "ranker.enabled=false")
        period = requested_period(LAST_TRAINED[log], settings)
        later = next_month(spark, settings, period)
        fire = _similar_items(spark, "fire", settings, period)
        reseeded = _similar_items(spark, "fire", settings.changed({"seed": settings.seed + 1}), period)
        dfm = _similar_items(spark, "dfm", settings, period)
        yield [log, ndcg(fire, later), ndcg(dfm, later), f"{shared(fire, reseeded):.0%}"]


def next_month(spark: SparkSession, settings: Settings, period: Period) -> pd.DataFrame:
    """Return the distinct pairs of user and item in the month after the period."""
    following = requested_period(str(pd.Period(period.label) + 1), settings)
    events = open_log(spark, settings, None).usable.where(f"time >= {period.end} AND time < {following.end}")
    return events.select("user", "item").distinct().toPandas()


def ndcg(table: pd.DataFrame, later: pd.DataFrame) -> float:
    """A case is one of a user's later items, and their others are its hits. A user counts for up to five."""
    items = pd.Index(table.item.unique())
    later = later[later.item.isin(items)]
    later = later[later.groupby("user").item.transform("size") > 1]
    users, _ = pd.factorize(later.user)
    chosen = scipy.sparse.csr_matrix(
        (np.ones(len(later)), (users, items.get_indexer(later.item))), (users.max() + 1, len(items))
    )
    sizes = np.bincount(users)
    discounts = 1 / np.log2(np.arange(K) + 2)
    ideals = discounts.cumsum()[np.minimum(sizes - 1, K) - 1]
    case_weights = np.minimum(sizes, CASES_PER_USER) / sizes
    gains = (chosen.T @ scipy.sparse.diags(case_weights / ideals) @ chosen).tocsr()
    top = table[table["rank"] <= K]
    listed_gains = np.asarray(gains[items.get_indexer(top.item), items.get_indexer(top.similar_item)]).ravel()
    return float(listed_gains @ discounts[top["rank"] - 1] / (case_weights @ sizes))


def shared(first: pd.DataFrame, second: pd.DataFrame) -> float:
    """Return the share of the first table's pairs that the second has too."""
    return len(first.merge(second, on=["item", "similar_item"])) / len(first)


def _similar_items(spark: SparkSession, model: str, settings: Settings, period: Period) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        run_period(MODELS[model], spark, settings.changed({"output.path": folder}), period)
        return pd.read_parquet(f"{open_latest(spark, Path(folder, model)).path}/similar_items")


if __name__ == "__main__":
    print_tables(__doc__, similar)
