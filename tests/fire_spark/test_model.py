"""The whole model on Spark, against the formulas in dense NumPy."""

import numpy as np
import pandas as pd
import pytest

import fire_spark
from fire_spark.kernels.terms import SOURCES
from recs_core import Settings
from tests.support.dense_fire import DenseFire
from tests.support.frames import frame, rows

USERS, ITEMS, TASTES = 60, 44, 4
START, END = pd.Timestamp("2024-03-01", tz="UTC"), pd.Timestamp("2024-04-01", tz="UTC")
COLUMNS = {
    "events": {"time": "time", "weight": "weight"},
    "users": {"categorical": ["country"], "numeric": ["age"]},
    "items": {"multi": {"tags": "|"}, "text": ["title"], "vector": ["embedding"], "eligible": "in_stock"},
    "output": {"top_n": ITEMS},
}
CUT = {
    "neighbours": 9,
    "max_user_items": 6,
    "user_side": {"threshold": 0.5, "neighbours": 4},
    "item_side": {"threshold": 0.3, "neighbours": 6},
}
POLYNOMIAL = {
    "decay": "linear",
    "half_life_days": 20,
    "user_side": {"threshold": 0.5, "coefficients": [0.3, 1, 0.5]},
    "item_side": {"threshold": 0.3, "neighbours": 5, "coefficients": [0.1, 0.5, -0.2, 1]},
}
PUBLISHED = {"blend": "raw", "trend_weight": 0, "trend_power": 0, "neighbours": 0, "half_life_days": 8.02}


def random_shop(seed):
    """Four tastes, which leave a gap in the spectrum. The last four users and items have no events."""
    random, count = np.random.default_rng(seed), 1500
    user = random.integers(USERS - 4, size=count)
    taste = np.where(random.random(count) < 0.97, user % TASTES, random.integers(TASTES, size=count))
    events = {
        "user": user,
        "item": taste + TASTES * random.integers(ITEMS // TASTES - 1, size=count),
        "time": END - pd.to_timedelta(random.integers(1, 80 * 86_400, count), unit="s"),
        "weight": random.choice([-1, 0, 1, 2, 5.0], count, p=[0.02, 0.03, 0.45, 0.3, 0.2]),
    }
    users = {
        "user": range(USERS),
        "country": random.choice(["fr", "de", "jp", None], USERS),
        "age": random.choice([np.nan, *range(20, 26)], USERS),
    }
    words = ["Red", "red", "mug", "tea", "pot", "big"]
    items = {
        "item": range(ITEMS),
        "tags": ["|".join(random.choice(list("abcd"), random.integers(3))) for _ in range(ITEMS)],
        "title": [" ".join(random.choice(words, random.integers(4))) for _ in range(ITEMS)],
        "embedding": [random.normal(size=3) if item % 5 else None for item in range(ITEMS)],
        "in_stock": random.random(ITEMS) > 0.1,
    }
    return map(pd.DataFrame, (events, users, items))


@pytest.mark.parametrize(
    ("count", "fire", "repeats"),
    [
        pytest.param(1, CUT, "log", id="cut-1", marks=pytest.mark.slow),
        pytest.param(7, CUT, "log", id="cut-7"),
        pytest.param(2, POLYNOMIAL, "sum", id="polynomial-2", marks=pytest.mark.slow),
        pytest.param(1, PUBLISHED, "latest", id="published-1"),
    ],
)
def test_tables_equal_the_dense_formulas(spark, blocks, monkeypatch, count, fire, repeats):
    events, users, items = random_shop(seed=len(repeats))
    sections = COLUMNS | {"events": COLUMNS["events"] | {"repeats": repeats}}
    sections["output"] = sections["output"] | {"min_because_strength": 0}
    settings = Settings(**sections, ranker={"enabled": False}, fire=fire | {"rank": TASTES, "svd_passes": 7})
    dense = DenseFire(events, users, items, settings, START, END)
    assert dense.spectrum[TASTES - 1] > 1.3 * dense.spectrum[TASTES]

    blocks(count)
    if fire is POLYNOMIAL:  # With several blocks a core, which the SVD puts together.
        monkeypatch.setattr("recs_core.model.BLOCK_ROWS", 300)
    model = fire_spark.fit(
        frame(spark, events), settings, users=frame(spark, users), items=frame(spark, items)
    )
    found = rows(model.recommendations())
    similar = rows(model.similar_items())
    fallback = rows(model.fallback())
    model.close()

    allowed = np.tile(items.in_stock, (USERS, 1))
    allowed[events.user, events.item] = False
    assert sorted(zip(found.user, found.item, strict=True)) == list(zip(*np.nonzero(allowed), strict=True))
    parts = dense.parts()[:, found.user, found.item]
    np.testing.assert_allclose(found.score, parts.sum(0), atol=1e-3)
    assert (found.groupby("user").score.diff().dropna() <= 0).all()

    places = np.arange(len(found))
    np.testing.assert_allclose(parts[found.source.map(SOURCES.index), places], parts.max(0), atol=1e-3)
    given = dense.contributions()[found.user, :, found.item] * items.in_stock.to_numpy()
    named = np.where(found.because.isna(), 0, given[places, [own or 0 for own in found.because]])
    np.testing.assert_allclose(named, given.max(1).clip(0), atol=1e-3)

    assert len(similar) == (ITEMS - 1) * items.in_stock.sum()
    assert (similar.item != similar.similar_item).all()
    np.testing.assert_allclose(
        similar.score, dense.similarities()[similar.item, similar.similar_item], atol=1e-3
    )
    np.testing.assert_allclose(fallback.score, dense.trend[fallback.item], atol=1e-5)
    assert set(fallback.item) == set(items.item[items.in_stock])
