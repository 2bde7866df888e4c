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


class RealValuedScorer(DfmScorer):
    """Scores every item by the real-valued model, and makes no use of the codes."""

    def recommend(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        item_towers = self.models.real.item_towers
        every_item = np.arange(len(item_towers), dtype=np.int32)
        user_towers = query_towers(self.requests(users), self.models, real=True)
        user_towers[:, -1] = 1  # The product then adds the item's bias. The user's bias changes no order.
        for chunk in chunks(len(users), 128):
            rows = np.arange(chunk.start, chunk.stop)
            scores = user_towers[chunk] @ item_towers.T
            lists = blank_lists(len(rows), TOP_N)
            for offset in range(len(rows)):
                select(scores[offset], every_item, constraints, chunk.start + offset, lists[offset])
            list_scores = np.take_along_axis(scores, lists, axis=1)
            yield Candidates(rows, lists, list_scores, {"code_score": list_scores})


def compare_scorers(spark: SparkSession, settings: Settings) -> list[float]:
    """Return the recall of one fit with `dfm.rerank = 0`: by codes, re-ranked, and by real values."""
    settings = settings.changed({"evaluation.k": [TOP_N]})  # The largest k is the lists' length.
    with Backend(spark) as backend:
        [split] = backtest_splits(backend, settings, None, StepTimer(spark))
        evaluator = evaluator_of(split, settings)
        fitted = evaluator.fit(Dfm, settings)
        by_code = fitted.model.scorer
        default_rerank = settings.changed({"dfm.rerank": Settings().dfm.rerank})
        reranked = replace(by_code, settings=default_rerank.dfm)
        by_floats = RealValuedScorer(**vars(reranked))

        def recall(scorer: DfmScorer) -> float:
            with_scorer = replace(fitted, model=replace(fitted.model, scorer=scorer))
            rows = averages(evaluator.metrics(with_scorer, [TOP_N]))
            return next(row["value"] for row in rows if (row["segment"], row["metric"]) == ("all", "recall"))

        return [recall(by_code), recall(reranked), recall(by_floats)]
