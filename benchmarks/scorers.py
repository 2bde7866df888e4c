"""One DFM fit served three ways: by its codes, re-ranked, and by its real-valued model alone."""

import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from pyspark import cloudpickle
from pyspark.sql import SparkSession

from dfm_spark.kernels.scoring import query_towers
from dfm_spark.model import DFM
from dfm_spark.scorer import DfmScorer
from recs_core import Settings
from recs_core.console import Steps
from recs_core.engine import Backend
from recs_core.kernels import Constraints, Users, blank_lists, chunks, select
from recs_core.model import Candidates
from recs_eval.evaluator import evaluator_of
from recs_eval.metrics import averages
from recs_eval.splits import backtest_splits

TOP_N = 20
cloudpickle.register_pickle_by_value(sys.modules[__name__])  # The workers cannot import this file.


class ByFloats(DfmScorer):
    def best(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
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
        [split] = backtest_splits(backend, settings, None, Steps(spark))
        evaluator = evaluator_of(split, settings)
        top_n = evaluator.fit(DFM, settings)
        by_code = top_n.fitted.scorer
        reranked = replace(by_code, settings=settings.changed({"dfm.rerank": Settings().dfm.rerank}).dfm)
        by_floats = ByFloats(**vars(reranked))

        def recall(scorer: DfmScorer) -> float:
            rows = averages(
                evaluator.metrics(replace(top_n, fitted=replace(top_n.fitted, scorer=scorer)), [TOP_N])
            )
            return next(row["value"] for row in rows if (row["segment"], row["metric"]) == ("all", "recall"))

        return list(map(recall, (by_code, reranked, by_floats)))
