from dataclasses import dataclass

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recs_core.numerics import sparse
from recs_core.scorer import Candidates
from recs_core.tables import supported_similar
from recs_models.dense import DenseScorer
from tests.support.rules import best_of, filled, random_rules

ITEMS = 40


@dataclass(frozen=True)
class GivenSimilarities(DenseScorer):
    by_behaviour: np.ndarray
    by_features: np.ndarray

    def scores(self, users):
        return users.interactions.scipy() @ self.by_behaviour

    def similar_by_features(self, items, constraints):
        return sparse.from_scipy(self.by_features[items])


@given(seed=st.integers(0, 999), top_n=st.sampled_from([6, 50]))
def test_lists_are_full_and_an_unsupported_pair_scores_by_its_features_alone(seed, top_n):
    random = np.random.default_rng(seed)
    items = random.permutation(ITEMS)[:25]
    rules = random_rules(random, 0, ITEMS, top_n)._replace(category_cap=0).for_similar_items(items)
    by_behaviour = random.integers(-2, 5, (ITEMS, ITEMS))
    by_features = random.integers(3, size=(ITEMS, ITEMS)) * (random.random((ITEMS, ITEMS)) < 0.1)
    is_supported = random.random((ITEMS, ITEMS)) < random.choice([0, 0.1, 0.6], (ITEMS, 1))
    scorer = GivenSimilarities(by_behaviour, by_features)

    parts = supported_similar.supported_similar_items(scorer, sparse.from_scipy(is_supported), items, rules)

    found = Candidates.concatenate(parts)
    expected = np.maximum(by_behaviour * is_supported, by_features)
    for row, item in enumerate(items):
        listed = filled(found.items[row])
        assert listed == best_of(expected[item], rules, row)
        assert found.scores[row, : len(listed)].tolist() == expected[item, listed].tolist()
