"""One DFM fit served three ways: by its codes, re-ranked, and by its real-valued model alone."""

import sys
import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import DataFrame, SparkSession

from dfm_spark.fitting import train
from dfm_spark.kernels.scoring import Catalogue, Requests, query_towers, recommend
from dfm_spark.requests import requests_of
from dfm_spark.serving import serving_of
from dfm_spark.trained import Members
from recs_core import Settings
from recs_core.console import Steps
from recs_core.kernels.lists import blank_lists, list_rows
from recs_core.kernels.ranges import chunks
from recs_core.kernels.rules import select
from recs_eval.exam import prepare
from recs_eval.folds import backtest_folds
from recs_eval.metrics import averages, list_marks
from recs_eval.search import changed

TOP_N = 20
cloudpickle.register_pickle_by_value(sys.modules[__name__])  # The workers cannot import this file.


def by_floats(requests: Requests, catalogue: Catalogue) -> np.ndarray:
    queries, best = query_towers(requests, catalogue, real=True), blank_lists(len(requests.profiles), TOP_N)
    queries[:, -1] = 1
    for rows in chunks(len(best), 128):
        scores = queries[rows] @ catalogue.real.items.T
        select(scores, catalogue.rules, requests.access.view(rows), best[rows])
    return best


def compare_scorers(spark: SparkSession, settings: Settings) -> tuple[list[float], np.ndarray]:
    """The three recalls, and the seconds of one core that codes and floats take to score."""
    [fold] = backtest_folds(spark, settings, None, Steps(spark))
    exam, model = prepare(fold, settings), serving_of(train(fold.data, settings, Steps(spark)), settings)
    items, users = model.items, model.trained.members

    def everyone(block: Members) -> tuple[Requests, Catalogue]:
        catalogue, _, space = items.open()
        return requests_of(block, pa.table({"user": block.audience.users}), {}, space), catalogue

    def real_lists(block: Members) -> list[pa.RecordBatch]:
        return [
            list_rows(("user", "item"), block.audience.users, by_floats(*everyone(block)), items.open()[1])
        ]

    def seconds(block: Members) -> np.ndarray:
        inputs, moments = everyone(block), [time.process_time()]
        for scorer in (lambda: list(recommend(*inputs, TOP_N, 0)), lambda: by_floats(*inputs)):
            scorer()
            moments.append(time.process_time())
        return np.diff(moments)

    def recall(lists: DataFrame) -> float:
        rows = averages(list_marks(lists, exam.truth, [TOP_N]))
        return next(row["value"] for row in rows if (row["segment"], row["metric"]) == ("all", "recall"))

    alone = replace(model, settings=changed(settings, {"dfm.rerank": 0}))
    lists = (
        alone.lists(),
        model.lists(),
        users.to_rows(real_lists, "user int, item int, rank int"),
    )
    found = [recall(some) for some in lists], users.map(seconds).sum((2,))
    exam.release()
    users.release()
    fold.data.release()
    return found
