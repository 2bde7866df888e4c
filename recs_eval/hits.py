"""The hits of a split: the items that users chose in the test, and that a list could have held."""

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recs_core.columns import ITEM, PRICE, TIME, USER, WEIGHT
from recs_core.config.evaluation import EvaluationSettings
from recs_core.dataset.dataset import Dataset
from recs_core.numerics.arrow import csr_lists
from recs_core.numerics.events import EventBlock, run_starts
from recs_core.numerics.users import Users
from recs_core.spark.blocks import to_frame
from recs_eval.columns import ALL_USERS, ITEM_COUNT, ITEM_INDEX, SEGMENT
from recs_eval.splits import EvaluationSplit

POPULAR_SHARE = 0.01  # This share of the catalogue, the items with the most users, counts as popular.


def item_frame(data: Dataset) -> DataFrame:
    """Return the catalogue as rows: item, item_index, is_popular, is_new, eligible, and perhaps price.

    A popular item is in the small top share by count of users, and a new item has no events.
    """
    catalogue = data.catalogue
    # The trend with no decay is the scaled count of users.
    most_popular_first = np.argsort(-data.trend(np.inf), kind="stable")
    popularity_ranks = np.argsort(most_popular_first)
    columns = {
        ITEM: catalogue.ids,
        ITEM_INDEX: np.arange(len(catalogue), dtype=np.int32),
        "is_popular": popularity_ranks < np.ceil(POPULAR_SHARE * len(catalogue)),
        "is_new": catalogue.is_new,
        "eligible": catalogue.eligible,
    }
    if data.settings.value("items.price"):
        columns[PRICE] = np.nan_to_num(catalogue.prices)
    return to_frame(data.backend, pa.table(columns))


def hits_by_user(split: EvaluationSplit, evaluation: EvaluationSettings, items: DataFrame) -> DataFrame:
    """Return a row for each user with a hit: user, item_count, and `hits`.

    A hit is an item that the user chose in the test. When all items are ranked, one that the rules exclude
    for the user is no hit. `item_count` counts the user's distinct items in training, and `hits` is an array
    of item, weight, item_index and is_new. `items` is the training catalogue, as `item_frame` returns it.
    """
    pairs = _test_pairs(split.test_events, evaluation).join(F.broadcast(items), ITEM, "left")
    is_new = F.coalesce("is_new", F.lit(True))  # An item that the catalogue lacks has no training events.
    hit = F.struct(ITEM, WEIGHT, ITEM_INDEX, is_new.alias("is_new"))
    by_user = pairs.groupBy(USER).agg(F.collect_list(hit).alias("hits"))
    by_user = by_user.join(_training_users(split.training), USER, "left")
    if evaluation.candidates == "catalogue":
        by_user = by_user.withColumn("hits", F.filter("hits", _is_not_excluded))
        by_user = by_user.where(F.size("hits") > 0)
    return by_user.drop("excluded").fillna(0, ITEM_COUNT)


def hits_by_segment(by_user: DataFrame, items: DataFrame) -> DataFrame:
    """Turn rows of user, item_count and an array of `hits` into segment, user, item, weight and any price.

    A hit gets a row for each of its segments: "all"; "known_users", or "new_users" if the user had no item in
    training; and "new_items" if the item had no event in training.
    """
    user_segment = F.when(F.col(ITEM_COUNT) > 0, "known_users").otherwise("new_users")
    hits = by_user.select(USER, user_segment.alias("user_segment"), F.explode("hits").alias("hit"))
    item_segment = F.when(F.col("hit.is_new"), "new_items")
    segments = F.array_compact(F.array(F.lit(ALL_USERS), "user_segment", item_segment))
    hits = hits.select(F.explode(segments).alias(SEGMENT), USER, f"hit.{ITEM}", f"hit.{WEIGHT}")
    if PRICE in items.columns:
        hits = hits.join(F.broadcast(items.select(ITEM, PRICE)), ITEM, "left")
    return hits


def _test_pairs(events: DataFrame, evaluation: EvaluationSettings) -> DataFrame:
    """Return each user and item that has an event of enough weight, with the latest such event's weight.

    Enough is `evaluation.min_weight`. If that is unset, it is above zero when all items are ranked, and any
    rating counts when only the rated items are ordered.
    """
    if evaluation.min_weight is not None:
        events = events.where(F.col(WEIGHT) >= evaluation.min_weight)
    elif evaluation.candidates == "catalogue":
        events = events.where(F.col(WEIGHT) > 0)
    latest_event = F.max(F.struct(TIME, WEIGHT))  # Structs compare by their first field.
    return events.groupBy(USER, ITEM).agg(latest_event[WEIGHT].alias(WEIGHT))


def _is_not_excluded(hit: Column) -> Column:
    """Say whether the rules let the user's list hold the hit's item, as they do for a new user or item.

    The row's column `excluded` has the indices of the items that its user may not get. It is null for a new
    user, as is the index of an item that the catalogue lacks.
    """
    is_excluded = F.array_contains("excluded", hit[ITEM_INDEX])
    return ~F.coalesce(is_excluded, F.lit(False))


def _training_users(data: Dataset) -> DataFrame:
    """Return user, item_count, and `excluded`: the indices of the items that the user's list may not hold.

    `item_count` is the user's number of distinct items in `data`.
    """

    def rows_of(block: tuple[Users, EventBlock]) -> list[pa.RecordBatch]:
        users, events = block
        event_users = events.user_rows
        pair_starts = run_starts(event_users, events.items)  # The first event of each user and item.
        excluded, _ = csr_lists(users.excluded)  # Each user's indices, as an Arrow list.
        columns = {
            USER: users.ids,
            ITEM_COUNT: np.bincount(event_users[pair_starts], minlength=len(users)),
            "excluded": excluded.cast(pa.list_(pa.int32())),
        }
        return pa.table(columns).to_batches()

    schema = f"{USER} {data.ids.types[USER].simpleString()}, {ITEM_COUNT} long, excluded array<int>"
    return data.users.zip(data.events).to_rows(rows_of, schema)
