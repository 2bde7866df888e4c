"""A dozen test users for the report, with their history and their list, by label."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import BECAUSE, ITEM, RANK, SOURCE, USER
from recs_core.kernels import EventBlock, positions
from recs_eval.evaluator import Evaluator

_USERS, _MOST_NEW, _ITEMS = 12, 3, 5


@dataclass(frozen=True)
class Place:
    """One place of an example list."""

    label: str
    is_hit: bool
    source: str | None
    because: str | None


@dataclass(frozen=True)
class Example:
    """A test user, their latest items and the start of their list."""

    user: str
    items_seen: int
    latest: list[str]
    places: list[Place]


def examples(evaluator: Evaluator, lists: DataFrame) -> list[Example]:
    """Pick users by a hash of their id, and not by how well they were served."""
    data, by_chance = evaluator.data, evaluator.users.select(USER, "items").orderBy(F.xxhash64(USER))
    known, new = (by_chance.where((F.col("items") > 0) == wanted).head(_USERS) for wanted in (True, False))
    seen = dict(map(tuple, [*known[: _USERS - min(len(new), _MOST_NEW)], *new][:_USERS]))
    is_shown = F.col(USER).isin(list(seen))
    users = data.ids.array(USER, list(seen))
    hits = set(map(tuple, evaluator.pairs.where(is_shown).collect()))
    latest = {
        user: items
        for found in data.events.map(lambda block: _latest(block, users)).collect()
        for user, items in found
    }

    places: dict[object, list[Place]] = {user: [] for user in seen}
    for row in sorted(lists.where(is_shown & (F.col(RANK) <= _ITEMS)).collect(), key=lambda row: row[RANK]):
        own = row.asDict().get(BECAUSE)
        label, because = data.catalogue.labels_of([row[ITEM], own])
        is_hit = (row[USER], row[ITEM]) in hits
        places[row[USER]].append(
            Place(label, is_hit, row.asDict().get(SOURCE), None if own in (None, row[ITEM]) else because)
        )
    names, ids = data.user_labels(list(seen)), data.catalogue.ids
    return [
        Example(
            name,
            seen[user],
            data.catalogue.labels_of([ids[item].as_py() for item in latest.get(user, [])]),
            places[user],
        )
        for user, name in zip(seen, names, strict=True)
    ]


def _latest(block: EventBlock, users: pa.Array) -> list[tuple[object, list[int]]]:
    found = []
    for user, row in zip(users.to_pylist(), positions(users, block.users), strict=True):
        if row >= 0:
            events = slice(block.indptr[row], block.indptr[row + 1])
            newest_first = block.items[events][np.argsort(-block.times[events], kind="stable")]
            found.append((user, list(dict.fromkeys(newest_first[: 20 * _ITEMS].tolist()))[:_ITEMS]))
    return found
