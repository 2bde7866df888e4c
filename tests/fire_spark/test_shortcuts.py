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


def one_item_lists(spark):
    """Return the similar items, and the lists of baskets of one item, which have the low-pass term too."""
    items = pd.DataFrame({"item": range(40), "embedding": [*np.random.default_rng(0).random((40, 16))]})
    settings = {
        "items": {"vector": ["embedding"]},
        "fire": {"rank": 2, "low_pass": 1},
        "output": {"top_n": 5},
        "ranker": {"enabled": False},
    }
    model = fire_spark.fit(frame(spark, two_tastes(users=2000)), settings, items=frame(spark, items))
    similar = rows(model.similar_items()).rename(columns={"item": "basket", "similar_item": "item"})
    baskets = rows(model.basket_recommendations(frame(spark, basket=range(40), item=range(40))))
    found = pd.concat([similar, baskets[similar.columns]])
    model.close()
    return found


@pytest.fixture(scope="module")
def exact(spark):
    return one_item_lists(spark)


@pytest.fixture(params=SHORTCUTS)
def shortcut(request, exact, monkeypatch):
    """Lowers the sizes from which one shortcut is taken, once the exact scores are known."""
    for name, value in SHORTCUTS[request.param].items():
        monkeypatch.setattr(name, value)
    return request.param


@pytest.mark.slow
def test_a_shortcut_gives_the_same_scores_with_any_number_of_blocks(spark, blocks, shortcut):
    blocks(2)
    in_two_blocks = one_item_lists(spark)
    blocks(3)
    np.testing.assert_allclose(in_two_blocks.score, one_item_lists(spark).score, atol=1e-3)


def test_scores_stay_near_the_exact_ones(spark, exact, shortcut):
    found = one_item_lists(spark)
    np.testing.assert_allclose(found.score, exact.score, atol=0.12)
    assert np.allclose(found.score, exact.score, atol=1e-4) == (shortcut == "clustered embeddings")
    assert (found.basket // 20 == found.item // 20).all()
