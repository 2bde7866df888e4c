"""The metrics, on Spark. docs/evaluation.md defines them.

A *case* is a user in a segment. A *frame of metrics* has a row for each case and k, and a column per metric.
"""

from collections.abc import Callable
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recs_core.columns import ITEM, PRICE, RANK, SCORE, USER, WEIGHT
from recs_eval.columns import ALL_USERS, ITEM_INDEX, SEGMENT

_MAX_RATING = 500  # 2^rating must stay finite.


def list_metrics(lists: DataFrame, hits: DataFrame, ks: list[int]) -> DataFrame:
    """Return precision, recall, MRR, NDCG and hit rate for each segment and user in `hits`, at each k.

    `lists` has user, item and rank. `hits` has segment, user, item, and a price if revenue is to be measured:
    the sum of the prices of the hits in the top k. A user without a list gets zeros.
    """
    has_prices = PRICE in hits.columns
    ranked_hits = hits.join(lists.select(USER, ITEM, RANK), [USER, ITEM], "left")
    # A hit that is not in the list has a null rank, which `collect_list` skips.
    aggregates = [F.count("*").alias("hit_count"), F.collect_list(RANK).alias("hit_ranks")]
    if has_prices:
        sale = F.struct(RANK, F.coalesce(PRICE, F.lit(0.0)).alias(PRICE))
        aggregates.append(F.collect_list(sale).alias("sales"))
    cases = _for_each_k(ranked_hits.groupBy(SEGMENT, USER).agg(*aggregates), ks)

    k = F.col("k")
    hit_count = F.col("hit_count")
    cases = cases.withColumn("top_k_ranks", F.filter("hit_ranks", lambda rank: rank <= k))
    top_k_ranks = F.col("top_k_ranks")
    dcg = _sum_over(F.array_sort(top_k_ranks), _discount)
    ideal_dcg = _sum_over(F.sequence(F.lit(1), F.least(k, hit_count)), _discount)
    metrics = [
        (F.size(top_k_ranks) / k).alias("precision"),
        (F.size(top_k_ranks) / hit_count).alias("recall"),
        F.coalesce(1 / F.array_min(top_k_ranks), F.lit(0.0)).alias("mrr"),
        (dcg / ideal_dcg).alias("ndcg"),
        (F.size(top_k_ranks) > 0).cast("double").alias("hit_rate"),
    ]
    if has_prices:
        top_k_sales = F.filter("sales", lambda sale: sale[RANK] <= k)
        metrics.append(_sum_over(top_k_sales, lambda sale: sale[PRICE]).alias("revenue"))
    return cases.select(SEGMENT, USER, k, *metrics)


def rated_metrics(scores: DataFrame, ratings: DataFrame, ks: list[int]) -> DataFrame:
    """Return the NDCG, with the gain 2^rating − 1, of the order that the scores give each case's test items.

    `scores` has user, item and score. `ratings` has segment, user, item, and the rating as its weight.
    A case with no rating above zero has no ideal order, and is left out.
    """
    # The cap keeps 2^rating finite.
    rating = F.least(F.greatest(F.col(WEIGHT), F.lit(0)), F.lit(_MAX_RATING))
    gain = F.pow(2, rating) - 1
    best_score_first = F.coalesce(-F.col(SCORE), F.lit(float("inf")))  # An item without a score comes last.
    tie_breaker = F.xxhash64(USER, ITEM)  # Equal scores fall in an order that says nothing of the ratings.
    sortable_gain = F.struct(best_score_first, tie_breaker, gain.alias("gain"))
    gains_in_order = F.array_sort(F.collect_list(sortable_gain))["gain"]

    scored = ratings.join(scores, [USER, ITEM], "left")
    cases = scored.groupBy(SEGMENT, USER).agg(gains_in_order.alias("gains"))
    cases = cases.where(F.array_max("gains") > 0)
    ndcg = _dcg_at_k(F.col("gains")) / _dcg_at_k(F.sort_array("gains", asc=False))
    return _for_each_k(cases, ks).select(SEGMENT, USER, "k", ndcg.alias("ndcg"))


def averages(metrics: DataFrame) -> list[dict[str, Any]]:
    """Average each metric over the users, into rows of segment, metric, k and value.

    `metrics` has a row for each segment, user and k, and a column per metric. Two metrics are added: `users`
    is their count, and `f1` the harmonic mean of mean precision and recall.
    """
    metric_names = [name for name in metrics.columns if name not in (SEGMENT, USER, "k")]
    mean_columns = [F.avg(name).alias(name) for name in metric_names]
    means = metrics.groupBy(SEGMENT, "k").agg(*mean_columns, F.count("*").alias("users"))
    if "recall" in metric_names:
        precision = F.col("precision")
        recall = F.col("recall")
        f1 = F.when(recall > 0, 2 * precision * recall / (precision + recall)).otherwise(0.0)
        means = means.withColumn("f1", f1)

    mean_names = [name for name in means.columns if name not in (SEGMENT, "k")]
    return [
        {SEGMENT: row[SEGMENT], "metric": name, "k": row["k"], "value": row[name]}
        for row in sorted(means.collect())
        for name in mean_names
    ]


def coverage_metrics(
    lists: DataFrame, items: DataFrame, eligible_count: int, ks: list[int]
) -> list[dict[str, Any]]:
    """Measure how much of the catalogue the lists reach, and what shares of them are popular and new items.

    `items` has item, item_index, is_popular and is_new. The result has rows of segment, metric, k and value.
    """
    top_k = _for_each_k(lists, ks).where(F.col(RANK) <= F.col("k"))
    top_k = top_k.join(F.broadcast(items), ITEM, "left")
    # The present system may list items that are not eligible, or that the catalogue lacks.
    metrics = {
        "coverage": F.least(F.count_distinct(ITEM_INDEX) / eligible_count, F.lit(1.0)),
        "popular_share": F.avg(F.coalesce("is_popular", F.lit(False)).cast("int")),
        "new_item_share": F.avg(F.coalesce("is_new", F.lit(True)).cast("int")),
    }
    totals = top_k.groupBy("k").agg(*(metric.alias(name) for name, metric in metrics.items()))
    by_k = {row["k"]: row for row in totals.collect()}  # Empty if there is no list at all.
    return [
        {SEGMENT: ALL_USERS, "metric": name, "k": k, "value": by_k[k][name] if k in by_k else 0.0}
        for k in sorted(ks)
        for name in metrics
    ]


def _for_each_k(rows: DataFrame, ks: list[int]) -> DataFrame:
    """Repeat each row for each k, which goes in the column `k`."""
    return rows.withColumn("k", F.explode(F.lit(ks)))


def _dcg_at_k(gains: Column) -> Column:
    """Sum the discounted gains of an array's first k elements, with k from the row's column `k`."""
    top_k_gains = F.slice(gains, 1, F.col("k"))
    discounted = F.transform(top_k_gains, lambda gain, index: gain * _discount(index + 1))
    return _sum_over(discounted, lambda term: term)


def _discount(rank: Column) -> Column:
    """Return DCG's discount for a rank that counts from 1."""
    return 1 / F.log2(rank + 1)


def _sum_over(array: Column, term: Callable[[Column], Column]) -> Column:
    """Sum `term` of each of an array's elements."""
    return F.aggregate(array, F.lit(0.0), lambda total, element: total + term(element))
