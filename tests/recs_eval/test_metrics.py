import numpy as np
import pytest
from pyspark.mllib.evaluation import RankingMetrics
from scipy import stats

from recs_eval.comparison import compare
from recs_eval.metrics import averages, coverage_metrics, list_metrics, rated_metrics
from tests.support.frames import frame


def tables(spark, lists, hits):
    places = [(user, item, rank) for user, items in lists.items() for rank, item in enumerate(items, 1)]
    truth = [("all", user, item) for user, items in hits.items() for item in items]
    return (
        frame(spark, dict(zip(["user", "item", "rank"], zip(*places, strict=True), strict=True))),
        frame(spark, dict(zip(["segment", "user", "item"], zip(*truth, strict=True), strict=True))),
    )


def by_name(rows):
    return {(row["metric"], row["k"]): row["value"] for row in rows}


def test_a_worked_example_with_a_short_list_and_a_missing_one(spark):
    lists, truth = tables(spark, {1: "abcd", 2: "e", 9: "a"}, {1: "bdxy", 2: "e", 3: "a"})
    found = by_name(averages(list_metrics(lists, truth, [3])))
    precision, recall = (1 / 3 + 1 / 3 + 0) / 3, (1 / 4 + 1 + 0) / 3
    assert found == pytest.approx(
        {
            ("precision", 3): precision,
            ("recall", 3): recall,
            ("f1", 3): 2 * precision * recall / (precision + recall),
            ("mrr", 3): (1 / 2 + 1 + 0) / 3,
            ("ndcg", 3): (0.63093 / (1 + 0.63093 + 0.5) + 1 + 0) / 3,
            ("hit_rate", 3): 2 / 3,
            ("users", 3): 3,
        },
        abs=1e-5,
    )
    flags = {"is_popular": [True] + [False] * 9, "is_new": [False] * 4 + [True] * 6}
    items = frame(spark, item=list("abcdefghij"), item_index=range(10), **flags)
    expected = {("coverage", 3): 4 / 10, ("popular_share", 3): 2 / 5, ("new_item_share", 3): 1 / 5}
    assert by_name(coverage_metrics(lists, items, 10, [3])) == pytest.approx(expected)


def test_metrics_equal_those_of_mllib(spark):
    random = np.random.default_rng(0)
    lists, hits = (
        {u: random.permutation(30)[: random.integers(1, 15)].tolist() for u in range(40)} for _ in "ab"
    )
    theirs = RankingMetrics(spark.sparkContext.parallelize([(lists[user], hits[user]) for user in hits], 1))
    ours = by_name(averages(list_metrics(*tables(spark, lists, hits), [1, 5, 10])))
    for k in (1, 5, 10):
        expected = [theirs.precisionAt(k), theirs.recallAt(k), theirs.ndcgAt(k)]
        assert [ours[name, k] for name in ("precision", "recall", "ndcg")] == pytest.approx(expected)


def test_rated_ndcg_orders_a_users_own_items_and_puts_unscored_ones_last(spark):
    truth = frame(spark, segment=["all"] * 3, user=[1] * 3, item=list("abc"), weight=[1.0, 3, 2])
    scores = frame(spark, user=[1, 1], item=list("ab"), score=[-1.0, -2.0])
    found = by_name(averages(rated_metrics(scores, truth, [1, 5])))
    assert found["ndcg", 1] == pytest.approx(1 / 7)
    assert found["ndcg", 5] == pytest.approx((1 + 7 * 0.63093 + 3 / 2) / (7 + 3 * 0.63093 + 1 / 2), abs=1e-5)


def test_intervals_are_paired_and_a_repeated_user_counts_once(spark):
    random = np.random.default_rng(0)
    trending = random.random(200)
    metrics = {
        "fire": trending + random.normal(0.02, 0.05, 200),
        "trending": trending,
        "popular": trending / 2,
    }
    cases = {"model": np.repeat(list(metrics), 400), "period": np.tile(np.repeat([1, 2], 200), 3)}
    cases |= {
        "user": np.tile(range(200), 6),
        "ndcg": np.concatenate([np.tile(x, 2) for x in metrics.values()]),
    }
    fire, baseline, _ = compare(frame(spark, cases))
    expected = stats.ttest_rel(metrics["fire"], trending).confidence_interval()
    assert (fire.model, fire.baseline, baseline.difference) == ("fire", "trending", None)
    assert (fire.difference.low, fire.difference.high) == pytest.approx(expected, abs=1e-4)
