"""What the report shows of the lists themselves: a dozen users, and the items that are recommended most."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import BECAUSE, ITEM, RANK, SOURCE, USER
from recs_core.numerics.arrow import indices_of
from recs_core.numerics.events import EventBlock
from recs_eval.evaluator import Evaluator

_USERS, _MOST_NEW, _ITEMS, _MOST_RECOMMENDED = 12, 3, 5, 10


class Place(NamedTuple):
    """One place of an example list."""

    label: str
    is_hit: bool
    source: str | None
    because: str | None


class Favourite(NamedTuple):
    """An item that a model recommends often."""

    label: str
    share: float  # Of the tested users.
    hits: int


@dataclass(frozen=True)
class Example:
    """A test user, their latest items and the start of their list from each model."""

    id: object
    user: str
    items_seen: int
    latest: list[str]
    lists: dict[str, list[Place]] = field(default_factory=dict)


def example_users(evaluator: Evaluator) -> list[Example]:
    """Pick users by a hash of their id, and not by how well they were served."""
    data, by_chance = evaluator.data, evaluator.users.select(USER, "items").orderBy(F.xxhash64(USER))
    known, new = (by_chance.where((F.col("items") > 0) == wanted).head(_USERS) for wanted in (True, False))
    seen = dict(map(tuple, [*known[: _USERS - min(len(new), _MOST_NEW)], *new][:_USERS]))
    users = data.ids.array(USER, list(seen))
    latest = dict(
        x for found in data.events.map(lambda block: _latest(block, users)).collect() for x in found
    )

    def labels(items: list[int]) -> list[str]:
        return data.catalogue.labels_of([data.catalogue.ids[item].as_py() for item in items])

    return [
        Example(user, name, seen[user], labels(latest.get(user, [])))
        for user, name in zip(seen, data.user_labels(list(seen)), strict=True)
    ]


def add_lists(examples: list[Example], model: str, lists: DataFrame, evaluator: Evaluator) -> None:
    is_shown = F.col(USER).isin([example.id for example in examples])
    hits = set(map(tuple, evaluator.pairs.where(is_shown).collect()))
    by_user = {example.id: example.lists.setdefault(model, []) for example in examples}
    for row in sorted(lists.where(is_shown & (F.col(RANK) <= _ITEMS)).collect(), key=lambda row: row[RANK]):
        own, is_hit = row.asDict().get(BECAUSE), (row[USER], row[ITEM]) in hits
        label, because = evaluator.data.catalogue.labels_of([row[ITEM], own])
        reason = None if own in (None, row[ITEM]) else because
        by_user[row[USER]].append(Place(label, is_hit, row.asDict().get(SOURCE), reason))


def most_recommended(lists: DataFrame, evaluator: Evaluator) -> list[Favourite]:
    places = lists.where(F.col(RANK) <= evaluator.evaluation.headline_k)
    marked = places.join(evaluator.pairs.withColumn("is_hit", F.lit(True)), [USER, ITEM], "left")
    by_item = marked.groupBy(ITEM).agg(F.count("*").alias("lists"), F.count("is_hit").alias("hits"))
    top, users = by_item.orderBy(F.desc("lists"), ITEM).head(_MOST_RECOMMENDED), evaluator.users.count()
    labels = evaluator.data.catalogue.labels_of([row[ITEM] for row in top])
    return [
        Favourite(label, row["lists"] / users, row["hits"]) for label, row in zip(labels, top, strict=True)
    ]


def _latest(block: EventBlock, users: pa.Array) -> list[tuple[object, list[int]]]:
    found = []
    for user, row in zip(users.to_pylist(), indices_of(users, block.users), strict=True):
        if row >= 0:
            events = slice(block.indptr[row], block.indptr[row + 1])
            newest_first = block.items[events][np.argsort(-block.times[events], kind="stable")]
            found.append((user, list(dict.fromkeys(newest_first[: 20 * _ITEMS].tolist()))[:_ITEMS]))
    return found
