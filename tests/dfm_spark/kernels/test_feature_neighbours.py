import numpy as np
import pytest

from dfm_spark.kernels.feature_neighbours import ItemFeatures, nearest_in_features
from recs_core.numerics import sparse
from tests.support.rules import no_rules

ITEMS = 1500
TOP_N = 5


@pytest.mark.parametrize("is_large_catalogue", [False, True])
def test_the_candidates_have_exact_cosines_and_nearly_always_the_largest(is_large_catalogue):
    random = np.random.default_rng(0)
    # Each item has a value in each of three columns, and the last item has no features.
    profiles = np.hstack([np.eye(size)[random.integers(size, size=ITEMS)] for size in (5, 12, 40)])
    profiles[-1] = 0
    features = ItemFeatures.of(sparse.from_scipy(profiles), np.arange(ITEMS), is_large_catalogue)
    queried = np.arange(ITEMS - 1, 0, -15)

    found = nearest_in_features(features, queried, no_rules(0, ITEMS, TOP_N).for_similar_items(queried))

    cosines = (profiles @ profiles.T / 3 * (1 - np.eye(ITEMS)))[queried]
    np.testing.assert_allclose(found.values, cosines[found.rows, found.indices], atol=1e-6)
    best_found = np.sort(found.scipy().toarray())[:, -TOP_N:]
    assert np.isclose(best_found, np.sort(cosines)[:, -TOP_N:], atol=1e-6).mean() > 0.98
    assert not found.has_entries[0]
