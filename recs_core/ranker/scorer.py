"""A model's scorer under the ranker. A score is the item's chance of being chosen, among the candidates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from recs_core.columns import BECAUSE, SOURCE, STRENGTH
from recs_core.numerics import sparse
from recs_core.numerics.constraints import Constraints, blank_lists, select_per_row
from recs_core.numerics.events import EventBlock
from recs_core.numerics.matrix import keep_entries
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.ranker.kernels.candidates import edge_values, entries_in
from recs_core.ranker.kernels.learning import RankingModel
from recs_core.ranker.kernels.signals import FeatureTables, group_of, row_totals
from recs_core.ranker.kernels.visits import own_items
from recs_core.ranker.shortlisting import Shortlist, shortlists
from recs_core.scorer import Candidates, Scorer
from recs_core.spark.broadcast import Broadcast

# The `source` of each group of signals. The last two groups speak for an item to any user.
_SOURCES = {
    "history": "history",
    "sequence": "history",
    "user_features": "user_features",
    "item_features": "item_features",
    "repeat": "repeat",
    "columns": "item_features",
    "trend": "trend",
}
_IMPERSONAL = ("columns", "trend")
_JUST_BELOW = 1 - 1e-4


@dataclass(frozen=True)
class RankedScorer(Scorer):
    """The model finds candidates, the ranker adds its own, and the learned function puts them in order."""

    model: Scorer
    feature_tables: Broadcast[FeatureTables]
    ranking_model: RankingModel

    @property
    def details(self) -> dict[str, type | list[str]]:  # type: ignore[override]
        return self.model.details

    def recommend(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        for shortlist in shortlists(self.model, self.feature_tables.value, users, constraints):
            inputs, scores, listed = self._ranked(shortlist)
            yield self._described(shortlist, inputs, scores, np.hstack([listed, shortlist.cold]))

    def pools(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        for shortlist in shortlists(self.model, self.feature_tables.value, users, constraints):
            inputs, scores, _ = self._ranked(shortlist)
            entries, pairs = (
                np.flatnonzero(shortlist.is_candidate),
                keep_entries(shortlist.pairs, shortlist.is_candidate),
            )
            listed = np.full((pairs.height, np.diff(pairs.indptr).max(initial=1)), -1)
            listed[pairs.rows, np.arange(len(entries)) - pairs.indptr[pairs.rows]] = entries
            yield self._described(shortlist, inputs, scores, np.hstack([listed, shortlist.cold]))

    def score_pairs(self, users: Users, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the model's own scores. The ranker's depend on each user's candidates."""
        return self.model.score_pairs(users, rows, items)

    def score_as_listed(
        self, users: Users, rows: np.ndarray, items: np.ndarray, constraints: Constraints
    ) -> np.ndarray:
        found, known = np.zeros(len(rows), np.float32), np.flatnonzero(items >= 0)
        asked, order = sparse.group_by_row(rows[known], items[known], (len(users), users.excluded.width))
        for shortlist in shortlists(self.model, self.feature_tables.value, users, constraints, asked):
            entries = [order[asked.indptr[row] : asked.indptr[row + 1]] for row in shortlist.rows]
            found[known[np.concatenate(entries)]] = self._ranked(shortlist)[1][shortlist.asked]
        return found

    def similar_items(self, items: np.ndarray, constraints: Constraints) -> Iterator[Candidates]:
        return self.model.similar_items(items, constraints)

    def fallback(self, constraints: Constraints) -> Candidates:
        unknown_users, length = (
            self.unknown_users(constraints.excluded.height, constraints.excluded.width),
            constraints.length,
        )
        found = [
            (x.rows, x.items[:, :length], x.scores[:, :length])
            for x in self.recommend(unknown_users, constraints)
        ]
        rows, items, scores = map(np.concatenate, zip(*found, strict=True))
        return Candidates(rows, items, scores)

    def fallback_scores(self, items: int) -> np.ndarray:
        return self.model.fallback_scores(items)

    def fold_in(self, users: Users, events: EventBlock) -> Users:
        return replace(self.model.fold_in(users, events), own_items=own_items(events))

    def item_factors(self) -> np.ndarray:
        return self.model.item_factors()

    def user_factors(self, users: Users) -> np.ndarray:
        return self.model.user_factors(users)

    def empty_user_vectors(self) -> dict[str, np.ndarray]:
        return self.model.empty_user_vectors()

    def _ranked(self, shortlist: Shortlist) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the network's inputs and the score of each pair, and the pairs in each user's list."""
        pairs, is_candidate = shortlist.pairs, shortlist.is_candidate
        names, scaling, network = self.ranking_model
        inputs, owners = scaling.apply(np.stack([shortlist.signals[name] for name in names])).T, pairs.rows
        logits = network.scores(inputs).astype(float)
        top = row_totals(np.maximum, np.where(is_candidate, logits, logits.min(initial=0)), pairs.indptr)
        odds = np.exp(np.clip(logits - top[owners], -60, 60))
        chances = odds / np.maximum(row_totals(np.add, odds * is_candidate, pairs.indptr), 1)[owners]

        best = blank_lists(pairs.height, shortlist.constraints.length)
        select_per_row(keep_entries(pairs.with_values(chances), is_candidate), shortlist.constraints, best)
        listed = entries_in(pairs, _as_pairs(best, pairs.width)).reshape(best.shape)
        # An item that was no candidate is in no list, so its score must not say that it should be.
        last = np.append(chances, 1)[listed].min(axis=1)[owners] * _JUST_BELOW
        scores = np.where(is_candidate, chances, chances * last / (chances + last))
        return inputs, scores.astype(np.float32), listed

    def _described(
        self, shortlist: Shortlist, inputs: np.ndarray, scores: np.ndarray, listed: np.ndarray
    ) -> Candidates:
        """Make candidates of the pairs in `listed`, with the model's details."""
        items = np.append(shortlist.pairs.indices, np.int32(-1))[listed]
        details = self.model.details_of(shortlist.users, items, shortlist.constraints)
        if SOURCE in self.details:
            groups, values = self._lifting_groups(shortlist, inputs, listed), self.details[SOURCE]
            assert isinstance(values, list)
            details[SOURCE] = sources = np.full(listed.shape, -1)
            sources[listed >= 0] = np.array([values.index(source) for source in _SOURCES.values()])[groups]
            sources[:, listed.shape[1] - shortlist.cold.shape[1] :] = values.index("item_features")
            self._give_sequences_as_reasons(shortlist, listed, groups, details)
        in_order = {name: details[name] for name in self.details}
        return Candidates(shortlist.rows, items, np.append(scores, np.float32(0))[listed], in_order)

    def _give_sequences_as_reasons(
        self, shortlist: Shortlist, listed: np.ndarray, groups: np.ndarray, details: dict[str, np.ndarray]
    ) -> None:
        """Name the item that leads to a listed one, where that lifted it most or it has no other reason."""
        feature_tables, constraints, is_listed = self.feature_tables.value, shortlist.constraints, listed >= 0
        followed, items = shortlist.followed[listed[is_listed]], shortlist.pairs.indices[listed[is_listed]]
        is_wanted = (groups == list(_SOURCES).index("sequence")) | (details[BECAUSE][is_listed] < 0)
        followed = np.where(is_wanted & constraints.eligible[followed], followed, np.int32(-1))
        strengths = np.maximum(
            *(edge_values(x, followed, items) for x in (feature_tables.follows, feature_tables.near))
        )
        is_reason = (followed >= 0) & (strengths >= constraints.min_reason_strength)
        for name, values in ((BECAUSE, followed), (STRENGTH, np.minimum(strengths, 1))):
            details[name][is_listed] = np.where(is_reason, values, details[name][is_listed])

    def _lifting_groups(self, shortlist: Shortlist, inputs: np.ndarray, listed: np.ndarray) -> np.ndarray:
        """Find the group of signals that lifts each listed item most above the user's mean candidate."""
        pairs, names, is_listed = shortlist.pairs, self.ranking_model.names, listed >= 0
        chosen, owners = listed[is_listed], np.nonzero(is_listed)[0]
        means = row_totals(np.add, inputs.T, pairs.indptr).T / np.maximum(np.diff(pairs.indptr), 1)[:, None]
        own = inputs.T.take(chosen, axis=1).T
        lifts = self.ranking_model.network.slopes(own) * (own - means.astype(np.float32)[owners])
        groups = np.array(list(map(group_of, names)))

        by_group = np.full((len(_SOURCES), len(chosen)), -np.inf)
        for number, group in enumerate(_SOURCES):
            if len(columns := np.flatnonzero(groups == group)):
                lift = lifts @ np.float32(groups == group)
                is_present = np.any([shortlist.signals[names[x]][chosen] > 0 for x in columns], axis=0)
                may_be_named = ((is_present | (group in _IMPERSONAL)) & (lift > 0)) | (group == "trend")
                by_group[number] = np.where(may_be_named, lift, -np.inf)
        return by_group.argmax(axis=0)


def _as_pairs(lists: np.ndarray, items: int) -> Csr:
    return sparse.prepend_columns(lists, sparse.empty(len(lists), items))
