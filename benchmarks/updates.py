"""Compares warm starts with cold fits: python benchmarks/updates.py [TABLE ...]"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from commands import FIXED
from pyspark.sql import SparkSession
from quality import backtest_lists, settings_of
from tables import Rows, print_tables

from recs_core import Run, Settings, open_latest
from recs_core.app.job import run_period
from recs_core.config.evaluation import PRESENT
from recs_core.config.periods import requested_period
from recs_core.spark.session import reading_options
from recs_eval.comparison import MAIN_MODELS
from recs_models.registry import MODELS

JOBS = {name: partial(run_period, MODELS[name]) for name in MAIN_MODELS}


def run(spark: SparkSession, model: str, settings: Settings, label: str | None) -> Run:
    with reading_options(spark, settings.period.timezone):
        JOBS[model](spark, settings, requested_period(label, settings))
    return open_latest(spark, f"{settings.output.path}/{model}")


def stored_in(folder: str, settings: Settings) -> Settings:
    paths = {
        "events.path": f"{folder}/delivery.csv",
        "output.path": folder,
        "history": {"path": f"{folder}/history"},
    }
    return settings.changed(paths)


def retail_lines() -> tuple[pd.DataFrame, pd.Series]:
    lines = pd.read_csv(settings_of("online-retail").events.path, dtype=str, keep_default_na=False)
    return lines, pd.to_datetime(lines.InvoiceDate)


def monthly(spark: SparkSession) -> Rows:
    """Online Retail month by month to 2011-10, with 5% of the rows a month late and 5% delivered again"""
    yield ["Model", "Cold tables equal one run's", "NDCG@10, cold", "NDCG@10, warm"]
    (lines, times), plain = retail_lines(), settings_of("online-retail", FIXED)
    months, luck = times.dt.to_period("M"), np.random.default_rng(0).random(len(lines))
    last = pd.Period("2011-10")
    for model in JOBS:
        with tempfile.TemporaryDirectory() as folder:
            settings = stored_in(folder, plain)
            for month in pd.period_range("2010-12", last, freq="M"):
                on_time = (months == month) & ((luck > 0.05) | (month == last))
                lines[on_time | (months == month - 1) & (luck < 0.1)].to_csv(
                    settings.events.path, index=False
                )
                warm = run(spark, model, settings, str(month))
            assert warm.manifest["warm_start"]
            cold = run(spark, model, settings.changed({f"{model}.warm_start": False}), str(last))
            whole = run(spark, model, plain.changed({"output.path": f"{folder}/whole"}), str(last))
            is_equal = all(
                not cold.table(name).exceptAll(whole.table(name)).head(1)
                and cold.manifest["rows"][name] == whole.manifest["rows"][name]
                for name in ("recommendations", "similar_items", "fallback")
            )
            lists = [
                {"evaluation.recommendations": {"path": f"{x.path}/recommendations"}} for x in (cold, warm)
            ]
            results = [
                backtest_lists(spark, "online-retail", plain.changed(change), "popular") for change in lists
            ]
            yield [model, "yes" if is_equal else "NO", *(x.value(PRESENT, "ndcg") for x in results)]


def nightly(spark: SparkSession) -> Rows:
    """Online Retail night by night from 2011-10-10, under a monthly config"""
    yield ["Model", "Runs", "Of them in November", "Warm", "Most files"]
    lines, times = retail_lines()
    for model in JOBS:
        with tempfile.TemporaryDirectory() as folder:
            settings, runs, files = stored_in(folder, settings_of("online-retail", FIXED)), [], []
            for day in pd.date_range("2011-10-10", periods=35):
                delivered = times.dt.normalize().between(day if runs else times.min(), day)
                lines[delivered].to_csv(settings.events.path, index=False)
                runs.append(run(spark, model, settings, None))
                files.append(sum(path.is_file() for path in Path(folder).rglob("*")))
            later = sum(x.period == "2011-11" for x in runs)
            warm = sum(bool(x.manifest["warm_start"]) for x in runs)
            yield [model, len({x.path for x in runs}), later, warm, max(files)]


if __name__ == "__main__":
    print_tables(__doc__, monthly, nightly)
