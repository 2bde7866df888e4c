"""The table `audiences`: the best users for each item.

A model's scores are on each user's own scale, so users are compared by the item's *place* in their own
ranking, counted from 0:

    score = (activity + 0.1)^0.75 / (place + 30)

The most active users, the *leaders*, fill most audiences, and so they are ranked more deeply than the others.
An item that is missing from a leader's ranking counts as at twice that depth, so every item gets an audience.

Workers make *offers*, which are rows of item, user and score. Spark then keeps each item's best offers.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import FloatType, StructType

from recs_core.columns import ITEM, RANK, SCORE, USER
from recs_core.inputs.id_tables import IdColumns
from recs_core.model import Model
from recs_core.numerics import sparse
from recs_core.numerics.arrow import indices_of
from recs_core.numerics.constraints import Constraints, blank_lists, first_permitting_rows
from recs_core.numerics.events import run_starts, run_stops
from recs_core.numerics.hash_sampling import hash_ids
from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.scorer import Scorer
from recs_core.tables.neighbours import item_ranges

DEFAULT_AUDIENCE_SIZE = 100

# The numbers in the score's formula.
_ACTIVITY_OFFSET = 0.1
_ACTIVITY_POWER = 0.75
_PLACE_OFFSET = 30

# The length of a user's ranking.
_DEPTH = 100
_LEADER_DEPTH = 1000
_UNRANKED_PLACE = 2 * _LEADER_DEPTH

_MIN_LEADERS = 1000
_LEADERS_PER_AUDIENCE_MEMBER = 3
_BYTES_PER_LEADER = 10_000  # An estimate, mostly of the leader's excluded items.
_OFFERS_AT_ONCE = 1 << 21


def audiences(
    model: Model, scorer: Scorer | None, ids: IdColumns, size: int, item_ids: pa.Array | None = None
) -> DataFrame:
    """Return the `size` best users for each eligible item, or only for those among `item_ids`.

    The columns are item, user, rank and score. Without a scorer nobody is ranked, and activity alone counts.

    A user scores higher for an item the more active they are, and the earlier the item comes in their own
    ranking. Workers make *offers*, rows of item, user and score, and Spark keeps each item's best. The most
    active users, the *leaders*, are ranked more deeply than others. They are also offered with a low score to
    items that their rankings lack, so that every item gets an audience.
    """
    catalogue = model.catalogue
    backend = model.users.backend
    is_wanted = catalogue.eligible
    if item_ids is not None:
        is_wanted = is_wanted & (indices_of(catalogue.ids, item_ids) >= 0)
    constraints = catalogue.constraints(model.trend, _DEPTH)._replace(cold_items=catalogue.cold_items)
    offer_maker = backend.broadcast(
        _OfferMaker(scorer or model.scorer, catalogue.ids, constraints, is_wanted, size)
    )
    leader_count = max(_MIN_LEADERS, _LEADERS_PER_AUDIENCE_MEMBER * size)
    leader_threshold = _leader_threshold(model, leader_count)
    leaders = backend.broadcast(_collect_leaders(model, leader_threshold, leader_count))

    def unranked_offers(items: np.ndarray) -> Iterator[pa.RecordBatch]:
        """Offer these items the most active users who may get them, whatever those users' rankings."""
        return offer_maker.value.unranked_offers(leaders.value, items)

    def ranked_offers(users: Users) -> Iterator[pa.RecordBatch]:
        """Offer a block's served users to the items in their rankings, which are longer for the leaders."""
        is_leader = _activity_keys(users) >= leader_threshold
        leader_rows = np.flatnonzero(is_leader)
        other_rows = np.flatnonzero(users.served & ~is_leader)
        yield from offer_maker.value.ranked_offers(users.take(leader_rows), _LEADER_DEPTH)
        yield from offer_maker.value.ranked_offers(users.take(other_rows), _DEPTH)

    schema = StructType().add(ITEM, ids.types[ITEM]).add(USER, ids.types[USER]).add(SCORE, FloatType())
    offers = item_ranges(backend, len(catalogue)).to_rows(unranked_offers, schema)
    if scorer is not None:
        offers = offers.union(model.users.to_rows(ranked_offers, schema))
    return _best_offers(offers, size)


def _best_offers(offers: DataFrame, size: int) -> DataFrame:
    """Rank each item's users by their best offer, and keep the first `size`. Ties go to the smaller id.

    An offer is a row of item, user and score that proposes the user for the item's audience. One pair may
    have two: one from the user's ranking, and one from their activity alone.
    """
    # Partitioned by item, the grouping and the window share one shuffle.
    best_of_pair = offers.repartition(ITEM).groupBy(ITEM, USER).agg(F.max(SCORE).alias(SCORE))
    rank = F.row_number().over(Window.partitionBy(ITEM).orderBy(F.desc(SCORE), USER))
    return best_of_pair.select(ITEM, USER, rank.alias(RANK), SCORE).where(F.col(RANK) <= size)


@dataclass(frozen=True)
class _OfferMaker:
    """What a worker needs to offer users to the items' audiences."""

    scorer: Scorer
    item_ids: pa.Array
    constraints: Constraints
    is_wanted: np.ndarray  # For each item, whether it gets an audience.
    audience_size: int

    def ranked_offers(self, users: Users, depth: int) -> Iterator[pa.RecordBatch]:
        """Rank `depth` items for each user. For each chunk of the users, yield every item's best offers.

        An offer is a row of item, user and score that proposes the user for the item's audience. The score
        grows with the user's activity, and falls with the item's place in the user's ranking.
        """
        for chunk in chunks(len(users), _OFFERS_AT_ONCE // depth):
            chunk_users = users.take(np.arange(chunk.start, chunk.stop))
            user_rows, items, places = self._rank_items(chunk_users, depth)
            scores = _audience_scores(chunk_users.activity[user_rows], places)
            kept = _best_per_item(items, scores, self.audience_size)
            yield self._offers(items[kept], chunk_users.ids.take(user_rows[kept]), scores[kept])

    def unranked_offers(self, leaders: Users, items: np.ndarray) -> Iterator[pa.RecordBatch]:
        """Offer each wanted item the first leaders who may get it, scored at `_UNRANKED_PLACE`.

        An offer is a row of item, user and score that proposes the user for the item's audience, and a wanted
        item is one that gets an audience. `leaders` are the most active users, most active first. They are
        scored as if the item came far below the end of their rankings, so these offers fill what better ones
        leave open.
        """
        constraints = self.constraints.for_rows(leaders.excluded, leaders.markets)
        wanted_items = items[self.is_wanted[items]]
        for chunk in chunks(len(wanted_items), _OFFERS_AT_ONCE // self.audience_size):
            chunk_items = wanted_items[chunk]
            # For each item, the rows of its leaders, and −1 where too few may get it.
            leaders_by_item = blank_lists(len(chunk_items), self.audience_size)
            first_permitting_rows(chunk_items, constraints, leaders_by_item)
            item_positions, columns = np.nonzero(leaders_by_item >= 0)
            leader_rows = leaders_by_item[item_positions, columns]
            scores = _audience_scores(leaders.activity[leader_rows], _UNRANKED_PLACE)
            yield self._offers(chunk_items[item_positions], leaders.ids.take(leader_rows), scores)

    def _rank_items(self, users: Users, depth: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the user's row, the item and its place, for every wanted item in the users' rankings.

        A ranking is a user's `depth` best permitted items, and places count from 0. A wanted item is one that
        gets an audience.
        """
        constraints = self.constraints._replace(top_n=depth).for_rows(users.excluded, users.markets)
        user_rows = []
        items = []
        places = []
        for candidates in self.scorer.recommend(users, constraints):
            is_offered = (candidates.items >= 0) & self.is_wanted[candidates.items]
            lists, columns = np.nonzero(is_offered)
            user_rows.append(candidates.rows[lists])
            items.append(candidates.items[lists, columns])
            # The cold items follow the others in a row, and their places count from 0 again.
            places.append(columns % constraints.length)
        return np.concatenate(user_rows), np.concatenate(items), np.concatenate(places)

    def _offers(self, items: np.ndarray, user_ids: pa.Array, scores: np.ndarray) -> pa.RecordBatch:
        """Make rows of item id, user id and score, each of which proposes a user for an item's audience."""
        return pa.RecordBatch.from_pydict({ITEM: self.item_ids.take(items), USER: user_ids, SCORE: scores})


def _audience_scores(activity: np.ndarray, places: np.ndarray | int) -> np.ndarray:
    """Score users for an item's audience, by their activity and the item's place in their rankings.

    The place stands in for the model's score, which is on each user's own scale. Activity is a count of
    events in which older ones count less. The offsets keep a user without events above zero, and the first
    few places from outweighing all others.
    """
    scores = (activity + _ACTIVITY_OFFSET) ** _ACTIVITY_POWER / (places + _PLACE_OFFSET)
    return scores.astype(np.float32)


def _best_per_item(items: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """Return the positions of each item's `count` highest scores, and of any that tie with the last of them.

    Ties stay, since only the users' ids can settle them alike in every block.
    """
    # By item, and within an item by falling score. `starts` and `stops` bound each item's stretch.
    order = np.lexsort((-scores, items))
    starts = run_starts(items[order])
    stops = run_stops(starts, len(order))
    last_kept = order[np.minimum(starts + count, stops) - 1]
    thresholds = np.repeat(scores[last_kept], stops - starts)
    return order[scores[order] >= thresholds]


def _activity_keys(users: Users) -> np.ndarray:
    """Return positive keys that sort the users by activity without ties. A user who is not served has −1.

    Activity is a count of events in which older ones count less, and a served user is one who gets a list.
    The offset makes zero activity positive, so that a tiny multiplier from the id's hash separates equal
    users.
    """
    tie_breakers = 1 + 1e-8 * hash_ids(users.ids, seed=0)
    return np.where(users.served, (users.activity + _ACTIVITY_OFFSET) * tie_breakers, -1)


def _leader_threshold(model: Model, leader_count: int) -> float:
    """Return the lowest activity key of the `leader_count` most active served users, in a Spark job.

    Those users are the *leaders*, who fill most items' audiences. A key is a positive number that sorts users
    by their recent events without ties, and is −1 for a user who gets no list.
    """

    def highest(keys: np.ndarray) -> np.ndarray:
        return np.sort(keys)[-leader_count:]

    highest_by_block = model.users.map(lambda users: highest(_activity_keys(users)))
    # The size of what the driver collects, at 8 bytes a key.
    byte_count = 8 * leader_count * highest_by_block.count
    leader_keys = highest(np.concatenate(highest_by_block.collect(byte_count)))
    # With few served users, the lowest key is the −1 of a user who must not become a leader.
    return max(float(leader_keys.min()), 0)


class _BlockLeaders(NamedTuple):
    """The fields of `Users` that a block sends to the driver for its leaders."""

    ids: pa.Array
    activity: np.ndarray
    excluded: Csr
    markets: np.ndarray


def _collect_leaders(model: Model, threshold: float, expected_count: int) -> Users:
    """Collect the users whose activity key reaches the threshold, most active first, without model state.

    Those users are the *leaders*, who are offered to every item's audience. A key sorts users by their recent
    events without ties. `expected_count` serves only to estimate the bytes that the driver receives.
    """

    def leaders_of_block(users: Users) -> _BlockLeaders:
        """Return a block's most active users, with only their ids, activity, exclusions and markets."""
        leaders = users.take(np.flatnonzero(_activity_keys(users) >= threshold))
        return _BlockLeaders(leaders.ids, leaders.activity, leaders.excluded, leaders.markets)

    blocks = model.users.map(leaders_of_block).collect(_BYTES_PER_LEADER * expected_count)
    leader_ids = pa.concat_arrays([block.ids for block in blocks])
    leaders = replace(
        Users.unknown(leader_ids, len(model.catalogue)),
        activity=np.concatenate([block.activity for block in blocks]),
        excluded=sparse.stack(block.excluded for block in blocks),
        markets=np.vstack([block.markets for block in blocks]),
    )
    return leaders.take(np.argsort(-_activity_keys(leaders)))
