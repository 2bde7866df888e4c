"""What only a large log takes, forced on a small one and compared with the exact way."""

import numpy as np
import pandas as pd
import pytest

import fire_spark
from tests.support.frames import frame, rows
from tests.support.logs import two_tastes

SHORTCUTS = {
    "sampled graph": {
        "recs_core.dataset.cooccurrence._EXACT_PRODUCTS": 0,
        "recs_core.numerics.cooccurrence._ENOUGH_ENTRIES": 500,
    },
    "rare items folded in": {"fire_spark.low_pass._MAX_FREQUENT_ITEMS": 30},
    "clustered embeddings": {
        "fire_spark.kernels.similarity._MAX_EXACT_PROFILES": 0,
        "fire_spark.kernels.similarity._CLUSTER_SIZE": 5,
    },
}


@pytest.mark.parametrize("shortcut", SHORTCUTS)
def test_scores_stay_near_the_exact_ones_with_any_number_of_blocks(spark, blocks, monkeypatch, shortcut):
    random = np.random.default_rng(0)
    items = pd.DataFrame({"item": range(40), "embedding": [*random.random((40, 16))]})
    settings = {
        "items": {"vector": ["embedding"]},
        "fire": {"rank": 2, "low_pass": 1},
        "output": {"top_n": 5},
        "ranker": {"enabled": False},
    }

    def similar(count):
        blocks(count)
        model = fire_spark.fit(frame(spark, two_tastes(users=2000)), settings, items=frame(spark, items))
        found = rows(model.similar_items())
        model.unpersist()
        return found

    exact = similar(2)
    for name, value in SHORTCUTS[shortcut].items():
        monkeypatch.setattr(name, value)
    found, again = similar(2), similar(3)

    np.testing.assert_allclose(found.score, again.score, atol=1e-3)
    np.testing.assert_allclose(found.score, exact.score, atol=0.12)
    assert np.allclose(found.score, exact.score, atol=1e-4) == (shortcut == "clustered embeddings")
    assert (found.item // 20 == found.similar_item // 20).all()
