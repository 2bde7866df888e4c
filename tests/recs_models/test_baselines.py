"""Every baseline from a file to lists and back from a saved folder. test_contract.py has the slower cases."""

import pandas as pd
import pytest

from recs_core.pipeline.fit import fit
from recs_core.pipeline.fitted import FittedModel
from recs_core.pipeline.recommend import recommend
from recs_core.pipeline.storing import load_model, save_model
from recs_models.counts import Repeats
from recs_models.registry import MODELS
from tests.support.frames import dataset, lists, rows
from tests.support.logs import saved
from tests.support.models import QUICK

# Item 0 has the most users, 1 the best ratings and 2 the latest events. Items 3 and 4 share their users.
LOG = pd.DataFrame(
    [(user, 0, 1, "2024-01-01") for user in range(12)]
    + [(user, 1, 5, "2024-01-01") for user in range(6)]
    + [(user, 2, 1, "2024-03-01") for user in range(6, 10)]
    + [(user, item, 3, "2024-01-01") for user in range(20, 26) for item in (3, 4)]
    + [(99, 3, 3, "2024-01-01")],
    columns=["user", "item", "rating", "time"],
)
BEST_FOR_USER_99 = {"popular": 0, "bias": 1, "trending": 2, "repeats": 3, "knn": 4, "ease": 4, "als": 4}
BEST_FOR_USER_99 |= {"covisits": 2}  # Its trend outweighs a link to an item that has long been idle.


@pytest.fixture(scope="module")
def data(spark, tmp_path_factory):
    events = saved(LOG, tmp_path_factory.mktemp("baselines") / "log.parquet")
    data = dataset(
        spark, events=events | {"time": "time", "weight": "rating"}, output={"exclude_seen": False}, **QUICK
    )
    with data.backend:
        yield data


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if not model.uses_ranker])
def test_a_baseline_goes_by_its_own_signal_and_loads_with_the_same_lists(data, tmp_path, name):
    fitted = fit(MODELS[name], data)
    found = rows(recommend(fitted))
    in_order = lists(found)[99]
    if name != "repeats":
        in_order.remove(3)  # The user's own item.
    assert in_order[0] == BEST_FOR_USER_99[name]

    save_model(fitted, tmp_path / "saved")
    loaded = load_model(MODELS[name], data.backend, tmp_path / "saved")
    pd.testing.assert_frame_equal(rows(recommend(loaded)), found, atol=1e-5)


@pytest.mark.parametrize(
    ("description", "order"),
    [
        ("the most chosen first", [3, 2, 1]),
        ("the latest first", [2, 3, 1]),
        ('the latest of the kind "cart" first', [1, 2, 3]),
    ],
)
def test_each_order_of_a_users_own_items_is_what_its_label_says(spark, tmp_path, description, order):
    days = ["2024-01-01", "2024-03-01", "2024-02-20", "2024-02-21"]
    log = pd.DataFrame(
        {"user": 1, "item": [1, 2, 3, 3], "time": days, "kind": ["cart", "view", "view", "view"]}
    )
    events = saved(log, tmp_path / "log.parquet") | {"time": "time", "kind": "kind"}
    data = dataset(spark, events=events, output={"exclude_seen": False}, period={"length": "hour"})
    with data.backend:
        model = Repeats.fit(data, **Repeats.variants(data)[description])
        assert lists(recommend(FittedModel.of(model, data))) == {1: order}
