"""Making finished lists: a scorer's candidates pass the rules, and leave as rows with their ids.

While the rules work on them, lists are held as *shown columns*: an array of lists × places that has the
column of the candidates that each place shows, or −1. A rule can thus reorder a list without moving the
candidates' scores and details.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from recs_core.columns import ARM, CONTEXT, ITEM, MARKET, RANK, SCORE, SIMILAR_ITEM, USER
from recs_core.config.lists import ExperimentSettings
from recs_core.config.settings import Settings
from recs_core.experiment.arms import arm_names, in_control_group
from recs_core.numerics import sparse
from recs_core.numerics.arrow import indices_of, sorted_unique, take_or_null
from recs_core.numerics.constraints import Constraints, blank_lists
from recs_core.numerics.markets import market_bits
from recs_core.numerics.preferences import Preferences, scale_scores, select_greedily
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.rules.rule import FittedItems, Rule
from recs_core.rules.serving import serving_rules_of
from recs_core.scorer import Candidates, Scorer
from recs_core.tables.supported_similar import supported_similar_items


@dataclass(frozen=True)
class ListMaker:
    """What a worker needs to make any table of lists."""

    scorer: Scorer
    item_ids: pa.Array
    rules: list[Rule]
    user_constraints: Constraints  # The constraints on users' lists and on the fallback lists.
    item_constraints: Constraints  # Those on lists of similar items, which have no category cap, for example.
    preferences: Preferences | None = None  # None if no rule changes a score.
    supported_pairs: Csr | None = None  # The pairs that may be shown by behaviour. None allows all.
    experiment: ExperimentSettings | None = None  # Its control group gets an unknown visitor's lists.

    @staticmethod
    def of(
        scorer: Scorer, items: FittedItems, settings: Settings, supported_pairs: Csr | None
    ) -> "ListMaker":
        """Gather what a worker needs to make lists: ask each rule what it allows, and what it prefers.

        `items` has the fitted model's catalogue, trend and similar items. The rules' further constraints
        apply to users' lists, and not to lists of similar items. Preferences that change no score become
        None.
        """
        catalogue = items.catalogue
        rules = serving_rules_of(settings)
        item_constraints = catalogue.constraints(items.trend, settings.output.top_n)
        user_constraints = item_constraints
        if supported_pairs is not None:
            user_constraints = user_constraints._replace(supported_pairs=supported_pairs)
        preferences = Preferences.none(len(catalogue))
        for rule in rules:
            user_constraints = rule.on_constraints(user_constraints, catalogue)
            preferences = rule.on_preferences(preferences, items)
        return ListMaker(
            scorer=scorer,
            item_ids=catalogue.ids,
            rules=rules,
            user_constraints=user_constraints,
            item_constraints=item_constraints,
            preferences=preferences if preferences.are_set else None,
            supported_pairs=supported_pairs,
            experiment=settings.experiment,
        )

    def recommendations(self, users: Users) -> Iterator[pa.RecordBatch]:
        """Yield the users' lists as rows of `list_schema`, and a column of contexts if the users have any."""
        return (rows for rows, _ in self._rows_with_candidates(users))

    def recommendations_and_yardsticks(self, users: Users) -> tuple[list[pa.RecordBatch], np.ndarray | None]:
        """Return the users' lists, and the ranker's `Users.yardsticks`, or None for a block without users."""
        batches, user_rows, yardsticks = [], [], []
        for rows, candidates in self._rows_with_candidates(users):
            assert candidates.yardsticks is not None
            batches.append(rows)
            user_rows.append(candidates.rows)
            yardsticks.append(candidates.yardsticks)
        if not batches:
            return [], None
        return batches, np.concatenate(yardsticks)[np.argsort(np.concatenate(user_rows))]

    def _rows_with_candidates(self, users: Users) -> Iterator[tuple[pa.RecordBatch, Candidates]]:
        """Yield the rows of a few hundred users' lists at a time, with the candidates that they show."""
        is_control = self.in_control_group(users)
        users = users.as_unknown(is_control)
        constraints = self._constraints_on(users)
        length = constraints.length
        for candidates in self._candidates(users, constraints):
            # For each place, the column of the candidates that it shows, or −1. A list starts as its first
            # `length` candidates, and a rule may put in the cold items, which come after those.
            shown_columns = _columns_in_order(candidates.items[:, :length])
            for rule in self.rules:
                rule.on_lists(shown_columns, candidates.items, constraints)
            user_rows, fields = self._output_rows(candidates, shown_columns)
            if self.experiment:
                fields[ARM] = arm_names(is_control[user_rows])
            if users.contexts is not None:
                fields[CONTEXT] = users.contexts.take(user_rows)
            yield pa.RecordBatch.from_pydict({USER: users.ids.take(user_rows), **fields}), candidates

    def best_items(self, users: Users) -> np.ndarray:
        """Return users × places of item indices, with −1 for none. No place is kept for cold items."""
        users = users.as_unknown(self.in_control_group(users))
        constraints = self._constraints_on(users)
        items = blank_lists(len(users), constraints.length)
        for candidates in self._candidates(users, constraints):
            items[candidates.rows] = candidates.items[:, : items.shape[1]]
        return items

    def constrained(self, **changes: Any) -> "ListMaker":
        """Return a copy whose `user_constraints` have other values, such as another `top_n`."""
        return replace(self, user_constraints=self.user_constraints._replace(**changes))

    def similar_items(self, items: np.ndarray) -> Iterator[pa.RecordBatch]:
        """Yield a list for each of these item indices, as rows of item, similar item, rank and score."""
        constraints = self.item_constraints.for_similar_items(items)
        if self.supported_pairs is None:
            lists = self.scorer.similar_items(items, constraints)
        else:
            lists = supported_similar_items(self.scorer, self.supported_pairs, items, constraints)
        for candidates in lists:
            # Details are the extra columns of users' lists, such as `because`, which this table lacks.
            without_details = candidates._replace(details={})
            item_rows, fields = self._output_rows(without_details, _columns_in_order(candidates.items))
            yield pa.RecordBatch.from_pydict(
                {
                    ITEM: self.item_ids.take(items[item_rows]),
                    SIMILAR_ITEM: fields[ITEM],
                    RANK: fields[RANK],
                    SCORE: fields[SCORE],
                }
            )

    def fallback(self, market_names: pa.Array) -> pa.Table:
        """Return the lists for an unknown visitor: first without a market, and then in each of the markets.

        The columns are item, rank and score, and the market if there are any.
        """
        names = market_names.to_pylist()
        visitor_count = 1 + len(names)
        # The first visitor has no market, which permits the items of every market.
        markets_of_visitors: list[list[str]] = [[]] + [[name] for name in names]
        markets = market_bits(pa.chunked_array([markets_of_visitors], pa.list_(pa.string())), market_names)
        nothing_excluded = sparse.empty(visitor_count, len(self.item_ids))
        constraints = self.user_constraints.for_rows(nothing_excluded, markets)

        if self.preferences is None:
            candidates = self.scorer.fallback(constraints)
        else:
            # Preferences need pools, which a scorer makes only for users.
            visitors = self.scorer.unknown_users(visitor_count, len(self.item_ids))
            without_cold_items = constraints._replace(cold_items=constraints.cold_items[:0])
            candidates = Candidates.concatenate(self._candidates(visitors, without_cold_items))
            # The fallback has none of the extra columns of users' lists, such as `because`.
            candidates = candidates._replace(details={})

        visitor_rows, fields = self._output_rows(candidates, _columns_in_order(candidates.items))
        if names:
            fields[MARKET] = pa.array([None, *names], pa.string()).take(visitor_rows)
        return pa.table(fields)

    def pair_scores(self, users: Users, pairs: pa.Table) -> list[pa.RecordBatch]:
        """Add a score to each of a block's pairs of user id and item id, as the user's list would score it.

        Each item's multiplier from boosts and variety applies. Crowding does not, since it needs a list.
        """
        pair_users = users.find(sorted_unique(pairs[USER]))
        pair_users = pair_users.as_unknown(self.in_control_group(pair_users))
        user_rows = indices_of(pairs[USER], pair_users.ids)
        items = indices_of(pairs[ITEM], self.item_ids)
        constraints = self.user_constraints.for_rows(pair_users.excluded, pair_users.markets)
        scores = self.scorer.score_as_listed(pair_users, user_rows, items, constraints)
        if self.preferences is not None:
            factors = np.append(self.preferences.factors, 1)  # The last is for an unknown item, at index −1.
            scores = scale_scores(scores, factors[items])
        return pairs.append_column(SCORE, pa.array(scores, pa.float32())).to_batches()

    def in_control_group(self, users: Users) -> np.ndarray:
        """Mark the users of the control group, who are none without an experiment."""
        return in_control_group(users.ids, self.experiment) if self.experiment else np.zeros(len(users), bool)

    def _constraints_on(self, users: Users) -> Constraints:
        """Return the constraints with a row for each of these users."""
        constraints = self.user_constraints.for_rows(users.excluded, users.markets)
        return constraints if users.disliked is None else constraints._replace(disliked=users.disliked)

    def _candidates(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        """Yield each user's best items and then their best cold items, under any preferences.

        With preferences, which are boosts and variety, each list is chosen from a wider pool of candidates.
        """
        if self.preferences is None:
            yield from self.scorer.recommend(users, constraints)
        else:
            for pools in self.scorer.pools(users, constraints):
                yield _choose_from_pools(pools, self.preferences, constraints)

    def _output_rows(
        self, candidates: Candidates, shown_columns: np.ndarray
    ) -> tuple[np.ndarray, dict[str, pa.Array]]:
        """Flatten lists into one output row for each filled place.

        Return each output row's value of `candidates.rows`, which says whose list it is in, and the output's
        fields by name: the item id, the rank, the score and the details.

        `shown_columns` is lists × places, with the column of the candidates that each place shows, or −1.
        Details are the scorer's extra columns, such as `because`.
        """
        lists, places = np.nonzero(shown_columns >= 0)
        flat_positions = lists * candidates.items.shape[1] + shown_columns[lists, places]
        fields = {
            ITEM: self.item_ids.take(candidates.items.take(flat_positions)),
            RANK: pa.array(places + 1, pa.int32()),
            SCORE: pa.array(candidates.scores.take(flat_positions), pa.float32()),
        }
        for name, values in candidates.details.items():
            fields[name] = self._detail_field(name, values.take(flat_positions))
        return candidates.rows[lists], fields

    def _detail_field(self, name: str, values: np.ndarray) -> pa.Array:
        """Convert a detail's values to the declared type: float, item id or text. NaN and −1 are null.

        A detail is an extra column of the lists, such as `because`. The scorer declares it as `float` for
        numbers, as `int` for item indices, or as a list of texts into which the values are indices.
        """
        detail_type = self.scorer.details[name]
        if detail_type is float:
            return pa.array(values, pa.float32(), from_pandas=True)
        if detail_type is int:
            return take_or_null(self.item_ids, values)
        texts = pa.array(detail_type)
        return take_or_null(texts, values)


def _choose_from_pools(pools: Candidates, preferences: Preferences, constraints: Constraints) -> Candidates:
    """Choose each list from its pool under the preferences, and sort the cold items by their boosted scores.

    A row of `pools` has the pool and then the cold items. A row of the result has the list and then the cold
    items, as from `Scorer.recommend`, with the scores that the preferences have changed.
    """
    length = constraints.length
    cold_count = constraints.width - length
    pool_size = pools.items.shape[1] - cold_count
    # A factor is an item's multiplier from boosts and variety.
    scores = scale_scores(pools.scores, preferences.factors[pools.items])

    # The kernel takes contiguous copies, and lowers the scores of crowded items in place.
    pool_items = pools.items[:, :pool_size].copy()
    pool_scores = scores[:, :pool_size].copy()
    list_columns = blank_lists(len(pool_items), length)
    # Fill each place of `list_columns` with the column of the best remaining candidate, under the category
    # cap.
    select_greedily(pool_items, pool_scores, preferences.crowding, constraints, list_columns)
    scores[:, :pool_size] = pool_scores

    is_cold_item = pools.items[:, pool_size:] >= 0
    best_first_and_gaps_last = np.where(is_cold_item, -scores[:, pool_size:], np.inf)
    cold_columns = pool_size + np.argsort(best_first_and_gaps_last, axis=1, kind="stable")
    return _take_columns(pools._replace(scores=scores), np.hstack([list_columns, cold_columns]))


def _take_columns(candidates: Candidates, columns: np.ndarray) -> Candidates:
    """Return candidates whose row r has the columns `columns[r]`. Column −1 gives an unfilled place."""

    def take(array: np.ndarray) -> np.ndarray:
        return np.take_along_axis(array, columns, axis=1)

    return Candidates(
        rows=candidates.rows,
        items=np.where(columns >= 0, take(candidates.items), np.int32(-1)),
        scores=take(candidates.scores),
        details={name: take(values) for name, values in candidates.details.items()},
        yardsticks=candidates.yardsticks,
    )


def _columns_in_order(items: np.ndarray) -> np.ndarray:
    """Return, for lists that show these items as they stand, the column that each place shows.

    An unfilled place has −1: [[7, 3, −1]] → [[0, 1, −1]]. A rule can reorder a list by changing these
    columns, without moving the candidates' scores.
    """
    return np.where(items >= 0, np.arange(items.shape[1], dtype=np.int32), np.int32(-1))
