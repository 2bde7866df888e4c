import numpy as np
import pyarrow as pa

from dfm_spark.kernels.features import build_feature_space
from dfm_spark.kernels.queries import build_queries, latest_sessions, map_ratings
from recs_core.config.dfm import DfmSettings
from recs_core.config.periods import ALL
from recs_core.numerics.events import Timeline, pack_events
from recs_core.numerics.profiles import NO_PROFILES, Feature, encode_profiles

ITEMS = pa.array(list("abcd"))


def one_user(items, times, weights, repeats="sum", **dfm):
    rows = {
        "user": [0] * len(items),
        "item": list(map("abcd".index, items)),
        "time": times,
        "weight": weights,
    }
    block = pack_events(pa.table(rows), pa.array([1]), len(ITEMS), Timeline(ALL, 0, repeats, True))
    space = build_feature_space(NO_PROFILES, NO_PROFILES, {}, ITEMS if dfm.get("session") else None, 0.3)
    settings = DfmSettings(**dfm)
    return latest_sessions(block, settings), build_queries(block, np.array([-1]), space, settings, (1, 5))


def test_a_session_holds_the_latest_distinct_items_before_the_event():
    sessions, queries = one_user("abcbda", [1, 2, 2, 3, 4, 5], [1, 1, 1, 1, 1, 0], session=2)
    found = zip(
        queries.features.scipy().toarray().tolist(), queries.entries.scipy().toarray().tolist(), strict=True
    )
    assert list(found) == [
        ([0, 0, 0, 0], [1, 0, 0, 0]),
        ([1, 0, 0, 0], [0, 1, 1, 0]),
        ([0, 0.5, 0.5, 0], [0, 1, 0, 1]),
    ]
    assert sessions.tolist() == [[3, 1]]


def test_each_rating_is_a_row_unless_the_latest_replaces_it():
    for repeats, expected in (("log", [-16, 16, 0]), ("latest", [16, 0])):
        _, queries = one_user("aab", [1, 2, 3], [1, 5, 3], repeats, objective="rating", bits=8)
        assert queries.entries.values.tolist() == expected


def test_equal_ratings_map_to_zero():
    assert map_ratings(np.float32([4, 4]), (4, 4), 64).tolist() == [0, 0]


def test_text_and_vector_fields_share_the_side_weight():
    columns = {
        "title": [["red", "mug"], ["mug"], None],
        "v": pa.array([[1, 0], [0, 1], None], pa.list_(pa.float32())),
    }
    table = pa.table({"id": [1, 2, 3], "fingerprint": [1, 2, 3], "members": [1, 1, 1], **columns})
    items = encode_profiles(table, [Feature("title", "text", "title"), Feature("v", "vector", "v")])
    space = build_feature_space(NO_PROFILES, items, {}, None, 0.4)
    x = space.item_profiles.scipy().toarray()
    assert list(space.fields) == ["item.title", "item.v"]
    np.testing.assert_allclose([x[:, :2].sum(1), x[:, 2:].sum(1)], [[0.2, 0.2, 0, 0]] * 2, atol=1e-6)
    assert x[0, 2:] @ x[1, 2:] < 1e-6  # Opposite ends of the one axis.
