"""Updates against nightly rebuilds on real logs, for docs/updates.md: python benchmarks/replay.py [TABLE ...]

The public logs must be in data/, as docs/quality.md describes. Each night's lists are scored on the next day
with events. A user without a list gets the fallback, and items that a user has had are no hits.
"""

import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession
from quality import settings_of
from tables import Rows, print_tables

from recs_core import Run, Settings, open_latest
from recs_core.app.job import run_period
from recs_core.spark.session import reading_options
from recs_models.registry import MODELS

NIGHTS = 28
TOP_N = 10
LONG_IDLE = pd.Timedelta(days=7)


class Log(NamedTuple):
    title: str
    events: pd.DataFrame  # user, item, time, is_hit and perhaps basket
    settings: Settings  # All but [events].
    first_night: str  # The day on which the first update's events begin.


def online_retail() -> Log:
    rows = pd.read_csv("data/online-retail/transactions.csv.gz", dtype=str)
    rows = rows[rows.CustomerID.notna() & (rows.Quantity.astype(int) > 0)]
    names = {"CustomerID": "user", "StockCode": "item", "InvoiceDate": "time", "InvoiceNo": "basket"}
    events = rows[list(names)].rename(columns=names)
    events = events.assign(time=pd.to_datetime(events.time), is_hit=True)
    return Log("Online Retail", events, settings_of("online-retail"), "2011-10-10")


def movietweetings() -> Log:
    names = ["user", "item", "rating", "time"]
    rows = pd.read_csv("data/movietweetings/ratings.dat", sep="::", names=names, dtype=str, engine="python")
    times = pd.to_datetime(rows.time.astype(int), unit="s")
    events = rows[["user", "item"]].assign(time=times, is_hit=rows.rating.astype(int) >= 7)
    return Log("MovieTweetings", events, settings_of("movietweetings"), "2013-07-20")


def deskdrop() -> Log:
    rows = pd.read_csv("data/deskdrop/users_interactions.csv.gz", dtype=str)
    times = pd.to_datetime(rows.timestamp.astype(int), unit="s")
    events = pd.DataFrame({"user": rows.personId, "item": rows.contentId, "time": times, "is_hit": True})
    return Log("Deskdrop", events, Settings(), "2016-07-11")


def fire(spark: SparkSession) -> Rows:
    """FIRE over 28 nights: NDCG@10 on the next day"""
    yield from _table(spark, "fire")


def dfm(spark: SparkSession) -> Rows:
    """DFM over 28 nights: NDCG@10 on the next day"""
    yield from _table(spark, "dfm")


def _table(spark: SparkSession, model: str) -> Rows:
    yield ["Log", "Refits", "Lists carried", "Users", "Users' days", "Rebuilds", "Updates", "Ratio"]
    for read_log in (online_retail, movietweetings, deskdrop):
        yield from rows_of(spark, model, read_log())


def rows_of(spark: SparkSession, model: str, log: Log) -> Rows:
    """Replay one log, and yield a row for all users, and one for those who came back after over a week."""
    updates = []
    scores = []
    for update, night_scores in _replay(spark, model, log):
        updates.append(update)
        scores.append(night_scores)
    runs = pd.DataFrame(updates)
    refits = (runs.kind == "refit").sum()
    carried = f"{runs.lists_carried.sum() / (runs.lists_carried + runs.lists_made).sum():.0%}"
    everyone = pd.concat(scores)
    for title, users in (("All", everyone), ("Idle for over a week", everyone[everyone.is_long_idle])):
        rebuilt, updated = float(users.rebuilt.mean()), float(users.updated.mean())
        ratio = f"{updated / rebuilt:.3f}"
        yield [log.title, refits, carried, title, f"{len(users):,}", rebuilt, updated, ratio]


def _replay(spark: SparkSession, model: str, log: Log) -> Iterator[tuple[dict, pd.DataFrame]]:
    """Yield each night's `update` of the manifest, and the next day's users with their NDCG in both runs."""
    events = log.events
    days = events.time.dt.normalize()
    nights = np.sort(days[days >= log.first_night].unique())[: NIGHTS + 1]
    with tempfile.TemporaryDirectory() as folder:
        # Without update.min_users, the run's own check decides what is carried.
        nightly = {"history": {"path": f"{folder}/history"}, "update.min_users": 0}
        _run(spark, model, log, events[days < nights[0]], Path(folder), nightly)
        for night, next_day in pairwise(nights):
            known = events[days <= night]
            hits = _unseen_hits(events[days == next_day], known)
            updated = _run(spark, model, log, events[days == night], Path(folder), nightly)
            with tempfile.TemporaryDirectory() as other:
                rebuilt = _ndcg(_run(spark, model, log, known, Path(other), {}), hits)
            idle_times = next_day - known.groupby("user").time.max().reindex(hits.index)
            scores = {
                "rebuilt": rebuilt,
                "updated": _ndcg(updated, hits),
                "is_long_idle": idle_times > LONG_IDLE,
            }
            yield updated.manifest["update"], pd.DataFrame(scores)


def _run(spark: SparkSession, model: str, log: Log, events: pd.DataFrame, folder: Path, changes: dict) -> Run:
    file = folder / "events.parquet"
    events.drop(columns="is_hit").to_parquet(file, index=False, coerce_timestamps="us")
    source = {"path": str(file), "time": "time", "basket": "basket" if "basket" in events else None}
    settings = log.settings.changed({"events": source, "output.path": str(folder), **changes})
    with reading_options(spark, settings.period.timezone):
        run_period(MODELS[model], spark, settings, None)
    return open_latest(spark, folder / model)


def _unseen_hits(day: pd.DataFrame, known: pd.DataFrame) -> pd.Series:
    """Return each user's set of the day's hits that they had not had before."""
    pairs = ["user", "item"]
    is_seen = pd.MultiIndex.from_frame(day[pairs]).isin(pd.MultiIndex.from_frame(known[pairs]))
    return day[day.is_hit & ~is_seen].groupby("user").item.agg(set)


def _ndcg(run: Run, hits: pd.Series) -> pd.Series:
    rows = pd.read_parquet(f"{run.path}/recommendations")
    lists = rows[rows.user.isin(hits.index)].sort_values("rank").groupby("user").item.agg(list)
    fallback = pd.read_parquet(f"{run.path}/fallback").sort_values("rank").item.tolist()
    discounts = 1 / np.log2(np.arange(TOP_N) + 2)

    def of_user(user: str) -> float:
        is_hit = np.isin(lists.get(user, fallback)[:TOP_N], list(hits[user]))
        return discounts[: len(is_hit)] @ is_hit / discounts[: len(hits[user])].sum()

    return pd.Series([of_user(user) for user in hits.index], hits.index, float)


if __name__ == "__main__":
    print_tables(__doc__, fire, dfm)
