"""The metrics, on Spark. A frame of metrics has a row per segment, user and k, and a column per metric."""

from collections.abc import Callable
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recs_core.columns import ITEM, PRICE, RANK, SCORE, USER, WEIGHT

_CASE = ["segment", USER]
_LARGEST_RATING = 500  # 2^rating must stay finite.


def list_metrics(lists: DataFrame, truth: DataFrame, ks: list[int]) -> DataFrame:
    """Measure every user in `truth`. One without a list gets zeros."""
    ranked = truth.join(lists.select(USER, ITEM, RANK), [USER, ITEM], "left")
    has_prices = PRICE in truth.columns
    sales = F.collect_list(F.struct(RANK, F.coalesce(PRICE, F.lit(0.0)).alias(PRICE))).alias("sales")
    cases = ranked.groupBy(*_CASE).agg(
        F.count("*").alias("hits"), F.collect_list(RANK).alias("ranks"), *[sales] * has_prices
    )
    k, hits, found = F.col("k"), F.col("hits"), F.col("found")
    cases = cases.withColumn("k", F.explode(F.lit(ks))).withColumn(
        "found", F.filter("ranks", lambda rank: rank <= k)
    )
    ideal = _total(F.sequence(F.lit(1), F.least(k, hits)), _discount)
    revenue = _total(F.filter("sales", lambda sale: sale[RANK] <= k), lambda sale: sale[PRICE])
    return cases.select(
        *_CASE,
        k,
        (F.size(found) / k).alias("precision"),
        (F.size(found) / hits).alias("recall"),
        F.coalesce(1 / F.array_min(found), F.lit(0.0)).alias("mrr"),
        (_total(F.array_sort(found), _discount) / ideal).alias("ndcg"),
        (F.size(found) > 0).cast("double").alias("hit_rate"),
        *[revenue.alias("revenue")] * has_prices,
    )


def rated_metrics(scores: DataFrame, truth: DataFrame, ks: list[int]) -> DataFrame:
    """Measure NDCG, with the gain 2^rating − 1, of the order that the scores give a user's test items."""
    gain = F.pow(2, F.least(F.greatest(F.col(WEIGHT), F.lit(0)), F.lit(_LARGEST_RATING))) - 1
    # Equal scores fall in an order that says nothing of the ratings.
    place = F.struct(
        F.coalesce(-F.col(SCORE), F.lit(float("inf"))), F.xxhash64(USER, ITEM), gain.alias("gain")
    )
    scored = truth.join(scores, [USER, ITEM], "left").groupBy(*_CASE)
    cases = scored.agg(F.array_sort(F.collect_list(place))["gain"].alias("gains")).where(
        F.array_max("gains") > 0
    )

    def dcg(gains: Column) -> Column:
        discounted = F.transform(
            F.slice(gains, 1, F.col("k")), lambda gain, index: gain * _discount(index + 1)
        )
        return _total(discounted, lambda term: term)

    ndcg = dcg(F.col("gains")) / dcg(F.sort_array("gains", asc=False))
    return cases.withColumn("k", F.explode(F.lit(ks))).select(*_CASE, "k", ndcg.alias("ndcg"))


def averages(metrics: DataFrame) -> list[dict[str, Any]]:
    """Average into segment, metric, k and value. F1 is the harmonic mean of mean precision and recall."""
    names = metrics.columns[len(_CASE) + 1 :]
    means = metrics.groupBy("segment", "k").agg(
        *(F.avg(name).alias(name) for name in names), F.count("*").alias("users")
    )
    if "recall" in names:
        precision, recall = F.col("precision"), F.col("recall")
        means = means.withColumn(
            "f1", F.when(recall > 0, 2 * precision * recall / (precision + recall)).otherwise(0.0)
        )
    return [
        {"segment": row.segment, "metric": name, "k": row.k, "value": row[name]}
        for row in sorted(means.collect())
        for name in means.columns[2:]
    ]


def spread(lists: DataFrame, items: DataFrame, eligible: int, ks: list[int]) -> list[dict[str, Any]]:
    """Measure how much of the catalogue the lists reach, and their places for popular and new items."""
    places = lists.withColumn("k", F.explode(F.lit(ks))).where(F.col(RANK) <= F.col("k"))
    described = places.join(F.broadcast(items), ITEM, "left")
    found = described.groupBy("k").agg(
        F.least(F.count_distinct("position") / eligible, F.lit(1.0)).alias("coverage"),
        F.avg(F.coalesce("is_popular", F.lit(False)).cast("int")).alias("popular_share"),
        F.avg(F.coalesce("is_new", F.lit(True)).cast("int")).alias("new_item_share"),
    )
    by_k = {row.k: row for row in found.collect()}
    return [
        {"segment": "all", "metric": name, "k": k, "value": by_k[k][name] if k in by_k else 0.0}
        for k in sorted(ks)
        for name in found.columns[1:]
    ]


def _discount(rank: Column) -> Column:
    return 1 / F.log2(rank + 1)


def _total(values: Column, term: Callable[[Column], Column]) -> Column:
    return F.aggregate(values, F.lit(0.0), lambda total, value: total + term(value))
