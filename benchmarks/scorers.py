"""One DFM fit served three ways: by its codes, re-ranked, and by its real-valued model alone."""

import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from pyspark import cloudpickle
from pyspark.sql import SparkSession

from dfm_spark.kernels.scoring import query_towers
from dfm_spark.model import Dfm
from dfm_spark.scorer import DfmScorer
from recs_core import Settings
from recs_core.console import StepTimer
from recs_core.numerics.constraints import Constraints, blank_lists, select
from recs_core.numerics.ranges import chunks
from recs_core.numerics.users import Users
from recs_core.scorer import Candidates
from recs_core.spark.backend import Backend
from recs_eval.evaluator import evaluator_of
from recs_eval.metrics import averages
from recs_eval.splits import backtest_splits

TOP_N = 20
cloudpickle.register_pickle_by_value(sys.modules[__name__])  # The workers cannot import this file.


class ByFloats(DfmScorer):
    def recommend(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        queries, items = query_towers(self.requests(users), self.items, real=True), self.items.real.items
        queries[:, -1], every_item = 1, np.arange(len(items), dtype=np.int32)
        for rows in chunks(len(users), 128):
            scores, best = queries[rows] @ items.T, blank_lists(rows.stop - rows.start, TOP_N)
            for row, own in enumerate(best):
                select(scores[row], every_item, constraints, rows.start + row, own)
            chosen = np.take_along_axis(scores, best, 1)
            yield Candidates(np.arange(rows.start, rows.stop), best, chosen, {"code_score": chosen})


def compare_scorers(spark: SparkSession, settings: Settings) -> list[float]:
    """The three recalls."""
    settings = settings.changed({"evaluation.k": [TOP_N]})  # The largest k is the lists' length.
    with Backend(spark) as backend:
        [split] = backtest_splits(backend, settings, None, StepTimer(spark))
        evaluator = evaluator_of(split, settings)
        fitted = evaluator.fit(Dfm, settings)
        by_code = fitted.model.scorer
        reranked = replace(by_code, settings=settings.changed({"dfm.rerank": Settings().dfm.rerank}).dfm)
        by_floats = ByFloats(**vars(reranked))

        def recall(scorer: DfmScorer) -> float:
            rows = averages(
                evaluator.metrics(replace(fitted, model=replace(fitted.model, scorer=scorer)), [TOP_N])
            )
            return next(row["value"] for row in rows if (row["segment"], row["metric"]) == ("all", "recall"))

        return list(map(recall, (by_code, reranked, by_floats)))
