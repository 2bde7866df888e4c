"""A model's scorer under the ranker. A score is the item's chance of being chosen, among the candidates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recs_core.columns import SOURCE
from recs_core.numerics import sparse
from recs_core.numerics.arrow import take_or
from recs_core.numerics.constraints import Constraints, blank_lists, select_per_row
from recs_core.numerics.events import EventBlock
from recs_core.numerics.matrix import keep_entries
from recs_core.numerics.sharing import Shared
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.ranker.explaining import add_sequence_reasons, leading_groups, sources_of
from recs_core.ranker.kernels.candidates import entries_in
from recs_core.ranker.kernels.learning import RankingModel
from recs_core.ranker.kernels.pairs import reduce_rows
from recs_core.ranker.kernels.tables import FeatureTables
from recs_core.ranker.kernels.visits import own_items
from recs_core.ranker.shortlisting import Shortlist, shortlists
from recs_core.scorer import Candidates, DetailType, Scorer

_MAX_LOGIT_GAP = 60  # Keeps every exponential within the range of a float32, and above zero.
_JUST_BELOW_ONE = 1 - 1e-4


@dataclass(frozen=True)
class RankedScorer(Scorer):
    """The model finds candidates, the ranker adds its own, and the ranking model puts them in order."""

    model: Scorer
    feature_tables: Shared[FeatureTables]
    ranking_model: RankingModel
    has_details: bool = True  # Explaining a list takes time, which a caller who shows no reasons can save.

    @property
    def details(self) -> dict[str, DetailType]:  # type: ignore[override]
        """The columns that a list has besides its item, rank and score. They are the wrapped model's."""
        return self.model.details if self.has_details else {}

    def recommend(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        """Yield the users' lists, a few hundred at a time, with their candidates in the ranker's order.

        A score is the item's chance of being chosen among the user's candidates. Any cold items follow each
        list.
        """
        for shortlist in shortlists(self.model, self.feature_tables.value, users, constraints):
            inputs = self.ranking_model.inputs(shortlist.signals)
            scores, best_entries = self._rank(shortlist, inputs)
            yield self._as_candidates(shortlist, inputs, scores, best_entries)

    def pools(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        """Yield all of each user's candidates with their scores, unsorted, and then the cold items.

        Boosts and variety then choose each list from this pool.
        """
        for shortlist in shortlists(self.model, self.feature_tables.value, users, constraints):
            inputs = self.ranking_model.inputs(shortlist.signals)
            scores, _ = self._rank(shortlist, inputs)
            yield self._as_candidates(shortlist, inputs, scores, _candidate_entries(shortlist))

    def score_pairs(self, users: Users, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the model's own scores. The ranker's depend on each user's candidates."""
        return self.model.score_pairs(users, rows, items)

    def score_as_listed(
        self, users: Users, rows: np.ndarray, items: np.ndarray, constraints: Constraints
    ) -> np.ndarray:
        """Score user `rows[n]` and item `items[n]`, for each n, as `recommend` would.

        The ranker's score is a chance among the user's candidates, so those are found too. An item that is no
        candidate scores below the last item of the user's list. Item −1 scores zero.
        """
        scorable = np.flatnonzero(items >= 0)
        shape = (len(users), users.excluded.width)
        # `requested` has a matrix entry for each scorable pair, and `pair_of_entry` says for which.
        requested, pair_of_entry = sparse.group_by_row(rows[scorable], items[scorable], shape)
        result = np.zeros(len(rows), np.float32)
        for shortlist in shortlists(self.model, self.feature_tables.value, users, constraints, requested):
            scores, _ = self._rank(shortlist, self.ranking_model.inputs(shortlist.signals))
            # These users' entries of `requested`. `requested_entries` locates the same pairs in `scores`.
            _, entries = sparse.entries_of(requested.indptr, shortlist.rows)
            result[scorable[pair_of_entry[entries]]] = scores[shortlist.requested_entries]
        return result

    def similar_items(self, items: np.ndarray, constraints: Constraints) -> Iterator[Candidates]:
        """Yield the wrapped model's similar items. The ranker orders only lists for users and baskets."""
        return self.model.similar_items(items, constraints)

    def similarities(self, items: np.ndarray, pairs: Csr) -> np.ndarray:
        """Return the wrapped model's similarity of each pair of items."""
        return self.model.similarities(items, pairs)

    def similar_by_features(self, items: np.ndarray, constraints: Constraints) -> Csr:
        """Return the items that the wrapped model finds most alike in features."""
        return self.model.similar_by_features(items, constraints)

    def fallback(self, constraints: Constraints) -> Candidates:
        """Make the list for a visitor of whom nothing is known, for each row of the constraints.

        A row is one market. The lists are cut to `constraints.length`, which drops the places for cold items,
        and have no extra columns such as `source`.
        """
        # `excluded` is lists × items, so its shape gives both counts.
        users = self.unknown_users(constraints.excluded.height, constraints.excluded.width)
        parts = list(self.recommend(users, constraints))
        length = constraints.length
        return Candidates(
            rows=np.concatenate([part.rows for part in parts]),
            items=np.concatenate([part.items[:, :length] for part in parts]),
            scores=np.concatenate([part.scores[:, :length] for part in parts]),
        )

    def fallback_scores(self, item_count: int) -> np.ndarray:
        """Return the wrapped model's score of every item for a visitor of whom nothing is known."""
        return self.model.fallback_scores(item_count)

    def fold_in(self, users: Users, events: EventBlock) -> Users:
        """Compute the model's state of the users, and add how often and how lately they had each item.

        The ranker's candidates and signals are computed from those `own_items`.
        """
        kinds = self.feature_tables.value.signal_set.kinds
        return replace(self.model.fold_in(users, events), own_items=own_items(events, kinds))

    def fold_in_baskets(self, baskets: Users, events: EventBlock) -> Users:
        """Compute the model's state of the baskets, and add their `own_items`, as for users."""
        return replace(self.model.fold_in_baskets(baskets, events), own_items=own_items(events))

    def item_factors(self) -> np.ndarray:
        """Return the wrapped model's vector for each item. The ranker has no vectors of its own."""
        return self.model.item_factors()

    def user_factors(self, users: Users) -> np.ndarray:
        """Return the wrapped model's vector for each user. The ranker has no vectors of its own."""
        return self.model.user_factors(users)

    def empty_user_vectors(self) -> dict[str, np.ndarray]:
        """Return the wrapped model's `Users.vectors` with no rows, from which unknown users are made."""
        return self.model.empty_user_vectors()

    def _rank(self, shortlist: Shortlist, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Score every entry of `shortlist.pairs` from the network's `inputs`, and choose each user's list.

        Returns the scores, and the lists as users × positions of entries, with −1 at an empty position.

        `shortlist.pairs` is users × items. Besides the candidates, it has cold items and pairs whose scores a
        caller asked for. A candidate's score is its chance: the softmax of its logit over the user's
        candidates.
        """
        logits = self.ranking_model.network.scores(inputs).astype(float)
        chances = _softmax_over_candidates(logits, shortlist)
        best_entries = _best_entries(chances, shortlist)

        # An item that was no candidate is in no list, so its score must stay below the list's last score.
        # c · m / (c + m) is below the ceiling m, and still rises with the chance c.
        last_chances = take_or(chances, best_entries, absent=1).min(axis=1)  # An empty position counts as 1.
        ceilings = last_chances[shortlist.pairs.rows] * _JUST_BELOW_ONE
        scores = np.where(shortlist.is_candidate, chances, chances * ceilings / (chances + ceilings))
        return scores.astype(np.float32), best_entries

    def _as_candidates(
        self, shortlist: Shortlist, inputs: np.ndarray, scores: np.ndarray, chosen_entries: np.ndarray
    ) -> Candidates:
        """Turn users × positions of entries of `shortlist.pairs` into lists, with scores and details.

        Each user's cold items are appended. `inputs` and `scores` have a row for every entry.

        The *details* are the model's extra columns. `source` names the group of signals that lifts the item
        most, and `because` names the user's own item that leads to it. An entry of −1 is an empty position.
        """
        entries = np.hstack([chosen_entries, shortlist.cold_entries])
        items = take_or(shortlist.pairs.indices, entries, -1)
        listed_scores = take_or(scores, entries, absent=0)
        if not self.has_details:
            return Candidates(shortlist.rows, items, listed_scores, yardsticks=shortlist.yardsticks)
        details = self.model.details_of(shortlist.users, items, shortlist.constraints)
        source_names = self.details.get(SOURCE)
        if isinstance(source_names, list):  # The model's lists have the columns `source` and `because`.
            groups = leading_groups(self.ranking_model, shortlist, inputs, entries)
            details[SOURCE] = sources_of(groups, source_names, cold_count=shortlist.cold_entries.shape[1])
            add_sequence_reasons(details, self.feature_tables.value, shortlist, entries, groups)
        in_column_order = {name: details[name] for name in self.details}
        return Candidates(shortlist.rows, items, listed_scores, in_column_order, shortlist.yardsticks)


def scorer_for_visits(
    model: Scorer, ranker: RankedScorer | None, ranker_report: dict[str, Any] | None
) -> Scorer:
    """Return the users' scorer that heeds what has just been chosen. `ranker_report` is the manifest's.

    That is their ranker. But a rule of thumb may ignore those items, so under one it is the fixed blend.
    """
    is_rule_of_thumb = ranker_report is not None and ranker_report.get("choice") == "rule"
    return model if ranker is None or is_rule_of_thumb else ranker


def _softmax_over_candidates(logits: np.ndarray, shortlist: Shortlist) -> np.ndarray:
    """Compute exp(logit) of each entry, divided by its sum over the same user's candidates.

    For a candidate, that is its chance of being chosen. `shortlist.pairs`, users × items, also has entries
    that are no candidates, such as cold items. They get a value, and add nothing to the sum.
    """
    pairs = shortlist.pairs
    users = pairs.rows
    # Each user's largest candidate logit is subtracted, so that no exponential overflows.
    candidate_logits = np.where(shortlist.is_candidate, logits, logits.min(initial=0))
    max_logits = reduce_rows(np.maximum, candidate_logits, pairs.indptr)
    odds = np.exp(np.clip(logits - max_logits[users], -_MAX_LOGIT_GAP, _MAX_LOGIT_GAP))
    total_odds = reduce_rows(np.add, odds * shortlist.is_candidate, pairs.indptr)
    return odds / np.maximum(total_odds, 1)[users]  # Only a user without candidates has a total below 1.


def _best_entries(chances: np.ndarray, shortlist: Shortlist) -> np.ndarray:
    """Choose each user's list among their candidates. Returns users × positions of entries, or −1.

    `chances` has the ranker's score of each entry of `shortlist.pairs`, users × items. The lists obey the
    shortlist's constraints.
    """
    pairs = shortlist.pairs
    candidates = keep_entries(pairs.with_values(chances), shortlist.is_candidate)
    lists = blank_lists(pairs.height, shortlist.constraints.length)
    select_per_row(candidates, shortlist.constraints, lists)
    # The lists hold items. As a sparse matrix, they can be looked up among the entries of `pairs`.
    listed_pairs = sparse.prepend_columns(lists, sparse.empty(pairs.height, pairs.width))
    return entries_in(pairs, listed_pairs).reshape(lists.shape)


def _candidate_entries(shortlist: Shortlist) -> np.ndarray:
    """Return a row for each user with the entries of all their candidates, padded with −1.

    The entries are those of `shortlist.pairs`, users × items. The rows are the pools for boosts and variety.
    """
    candidates = keep_entries(shortlist.pairs, shortlist.is_candidate)
    users = candidates.rows
    positions = np.arange(len(users)) - candidates.indptr[users]
    width = np.diff(candidates.indptr).max(initial=1)
    entries = np.full((candidates.height, width), -1)
    entries[users, positions] = np.flatnonzero(shortlist.is_candidate)
    return entries
