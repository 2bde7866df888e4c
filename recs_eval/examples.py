"""What the report shows of the lists themselves: a dozen users, and the items that are recommended most."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from recs_core.app.summary import item_to_show_as_reason
from recs_core.columns import ITEM, RANK, SOURCE, USER
from recs_core.dataset.dataset import Dataset
from recs_core.numerics.arrow import indices_of
from recs_core.numerics.events import EventBlock
from recs_eval.columns import ITEM_COUNT
from recs_eval.evaluator import Evaluator
from recs_eval.lists import Lists

_USERS_SHOWN = 12
_NEW_USERS_SHOWN = 3  # Of those. There are more only if too few users are known.
_ITEMS_SHOWN = 5  # Of a user's list, and of their latest items.
_EVENTS_SEARCHED = 20 * _ITEMS_SHOWN  # For a user's latest distinct items.
_MOST_RECOMMENDED_SHOWN = 10


@dataclass(frozen=True)
class ExampleUser:
    """A test user whose lists the report shows."""

    id: object
    label: str
    item_count: int  # Of their distinct items in training.
    latest_items: list[str]  # Their labels, newest first.


class ListedItem(NamedTuple):
    """One item of an example user's list."""

    label: str
    is_hit: bool
    source: str | None  # The part of the score that put the item there, if the model says.
    because: str | None  # The label of the user's own item that it goes with, if there is one.


class RecommendedItem(NamedTuple):
    """An item that a model recommends often."""

    label: str
    user_share: float  # The share of the test users whose list holds it.
    hits: int


def example_users(evaluator: Evaluator) -> list[ExampleUser]:
    """Pick the few test users whose lists the report shows, each with their latest items in training.

    They are picked by a hash of their id, and not by how well they were served. Known users come first, and a
    few places are kept for new users, who had no item in training.
    """
    shuffled = evaluator.test_users.orderBy(F.xxhash64(USER))
    is_known = F.col(ITEM_COUNT) > 0
    known_users = shuffled.where(is_known).head(_USERS_SHOWN)
    new_users = shuffled.where(~is_known).head(_USERS_SHOWN)
    room_for_known = _USERS_SHOWN - min(len(new_users), _NEW_USERS_SHOWN)
    picked = [*known_users[:room_for_known], *new_users][:_USERS_SHOWN]

    user_ids = [row[USER] for row in picked]
    latest_items = _latest_item_labels(evaluator.training, user_ids)
    labels = evaluator.training.user_labels(user_ids)
    return [
        ExampleUser(row[USER], label, row[ITEM_COUNT], latest_items.get(row[USER], []))
        for row, label in zip(picked, labels, strict=True)
    ]


def example_lists(
    evaluator: Evaluator, lists: Lists, users: list[ExampleUser]
) -> dict[object, list[ListedItem]]:
    """Return the start of each example user's list, by the user's id. A user without a list gets [].

    Each item has its label, whether it was a hit, and the model's reason for it, for the report to show.
    """
    by_user: dict[object, list[ListedItem]] = {user.id: [] for user in users}
    is_example_user = F.col(USER).isin([user.id for user in users])
    hits = {(hit[USER], hit[ITEM]) for hit in evaluator.hit_pairs.where(is_example_user).collect()}
    shown_rows = lists.rows.where(is_example_user & (F.col(RANK) <= _ITEMS_SHOWN)).collect()
    for row in sorted(shown_rows, key=lambda row: row[RANK]):
        columns = row.asDict()
        reason_item = item_to_show_as_reason(columns)  # The user's own item that explains this one, or None.
        label, reason_label = evaluator.training.catalogue.labels_of([row[ITEM], reason_item])
        listed = ListedItem(
            label=label,
            is_hit=(row[USER], row[ITEM]) in hits,
            source=columns.get(SOURCE),
            because=None if reason_item is None else reason_label,
        )
        by_user[row[USER]].append(listed)
    return by_user


def most_recommended(evaluator: Evaluator, lists: Lists) -> list[RecommendedItem]:
    """Find the items that are in the most test users' top k, for the report.

    Each has its label, the share of the test users who got it, and the count of those who then chose it.
    """
    top_k = lists.rows.where(F.col(RANK) <= evaluator.evaluation.headline_k)
    hits = evaluator.hit_pairs.withColumn("is_hit", F.lit(True))
    by_item = (
        top_k.join(hits, [USER, ITEM], "left")
        .groupBy(ITEM)
        .agg(F.count("*").alias("lists"), F.count("is_hit").alias("hits"))
    )
    top_items = by_item.orderBy(F.desc("lists"), ITEM).head(_MOST_RECOMMENDED_SHOWN)
    user_count = evaluator.test_users.count()
    labels = evaluator.training.catalogue.labels_of([row[ITEM] for row in top_items])
    return [
        RecommendedItem(label, row["lists"] / user_count, row["hits"])
        for label, row in zip(labels, top_items, strict=True)
    ]


def _latest_item_labels(data: Dataset, user_ids: list) -> dict[object, list[str]]:
    """Return the labels of each user's latest items, by the user's id. New users are left out."""
    users = data.ids.array(USER, user_ids)
    labels = {}
    for block_result in data.events.map(lambda events: _latest_items(events, users)).collect():
        for user_id, item_indices in block_result.items():
            item_ids = [data.catalogue.ids[index].as_py() for index in item_indices]
            labels[user_id] = data.catalogue.labels_of(item_ids)
    return labels


def _latest_items(events: EventBlock, users: pa.Array) -> dict[object, list[int]]:
    """Return the indices of the latest distinct items, newest first, of those users who are in this block."""
    latest = {}
    for user_id, row in zip(users.to_pylist(), indices_of(users, events.users), strict=True):
        if row < 0:  # The user is not in this block.
            continue
        of_user = slice(events.indptr[row], events.indptr[row + 1])
        newest_first = events.items[of_user][np.argsort(-events.times[of_user], kind="stable")]
        distinct = dict.fromkeys(newest_first[:_EVENTS_SEARCHED].tolist())
        latest[user_id] = list(distinct)[:_ITEMS_SHOWN]
    return latest
