from dataclasses import replace

import pandas as pd
import pytest

from recs_core import Settings
from recs_core.console import StepTimer
from recs_core.spark.backend import Backend
from recs_eval.evaluator import evaluator_of
from recs_eval.lists import model_lists, read_present_lists
from recs_eval.metrics import averages
from recs_eval.splits import backtest_splits
from recs_models.counts import Popular
from tests.support.logs import saved


@pytest.fixture(scope="module")
def evaluator(spark, tmp_path_factory):
    """Measures at k = 2. The one test user chooses the items 1 and 2, and the present system lists only 1."""
    folder = tmp_path_factory.mktemp("evaluator")
    settings = Settings(
        events=saved(pd.DataFrame({"user": 0, "item": range(5)}), folder / "training.parquet"),
        evaluation={
            "k": [2],
            "test": saved(pd.DataFrame({"user": 1, "item": [1, 2]}), folder / "test.parquet"),
            "recommendations": saved(
                pd.DataFrame([{"user": 1, "item": 1, "rank": 1}]), folder / "lists.parquet"
            ),
        },
    )
    with Backend(spark) as backend:
        [split] = backtest_splits(backend, settings, None, StepTimer(spark))
        yield evaluator_of(split, settings)


def test_a_k_beyond_the_length_of_a_models_lists_is_refused(evaluator):
    fitted = evaluator.fit(Popular, evaluator.training.settings)
    lists = model_lists(fitted)
    for measured in (fitted, lists):
        evaluator.metrics(measured, [1, 2])
        with pytest.raises(ValueError, match="k = 3, since the lists have 2 items"):
            evaluator.metrics(measured, [1, 3])

    of_ratings = replace(
        evaluator, evaluation=evaluator.evaluation.model_copy(update={"candidates": "rated"})
    )
    of_ratings.metrics(fitted, [3])  # A model scores every rated item, so nothing is cut off.
    with pytest.raises(ValueError, match="k = 3, since the lists have 2 items"):
        of_ratings.metrics(lists, [3])


def test_the_present_systems_lists_are_measured_at_any_k(evaluator):
    lists = read_present_lists(evaluator.evaluation.recommendations, evaluator.training, evaluator.test_users)
    rows = averages(evaluator.metrics(lists, [4]))
    values = {row["metric"]: row["value"] for row in rows if row["segment"] == "all"}
    assert (values["precision"], values["recall"]) == (1 / 4, 1 / 2)
