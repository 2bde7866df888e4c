"""Which settings make an earlier run's tables stale. A new setting of a model must be listed here."""

from types import SimpleNamespace

import pytest

from dfm_spark.warm_start import FACTOR_SETTINGS
from fire_spark.warm_start import similarity_settings
from recs_core import Settings
from recs_core.config.dfm import DfmSettings
from recs_core.runs.warm_start import PreviousRun

BEFORE = Settings(events={"weight": "w"}, users={"categorical": ["a"]}, items={"categorical": ["a"]})
FEATURES = {"categorical": ["b"], "multi": {"b": "|"}, "numeric": ["b"], "text": ["b"], "vector": ["b"]}
FACTORS, OF_USERS, OF_ITEMS = "model/factors", "model/user_similarity", "model/item_similarity"
CHANGES = {
    **{f"users.{kind}": (value, {FACTORS, OF_USERS}) for kind, value in FEATURES.items()},
    **{f"items.{kind}": (value, {FACTORS, OF_ITEMS}) for kind, value in FEATURES.items()},
    "users": (None, {FACTORS, OF_USERS}),
    "events.weight": ("stars", {FACTORS}),
    "events.repeats": ("sum", {FACTORS}),
    "events.context": (["device"], {FACTORS}),
    "events.path": ("tonight.csv", set()),
    "items.eligible": ("in_stock", set()),
    "output.top_n": (3, set()),
    "dfm.objective": ("rating", {FACTORS}),
    "dfm.bits": (8, {FACTORS}),
    **{f"dfm.{key}": (2, {FACTORS}) for key in ("session", "half_life_days", "side_weight")},
    **{f"dfm.{key}": (0, {FACTORS}) for key in ("confidence", "penalty", "balance")},
    "dfm.scale": (1, {FACTORS}),
    "dfm.rerank": (0, set()),
    "dfm.trend_half_life_days": (1, set()),
    "dfm.rounds": (1, set()),
    "dfm.warm_start": (False, set()),
    "dfm.context": ({"device": "tv"}, set()),
    "dfm.requests": ({"path": "requests.csv"}, set()),
    "fire.user_side.threshold": (0.1, {OF_USERS}),
    "fire.user_side.neighbours": (1, {OF_USERS}),
    "fire.item_side.threshold": (0.1, {OF_ITEMS}),
    "fire.item_side.neighbours": (1, {OF_ITEMS}),
    "fire.item_side.weight": (1, set()),
    "fire.half_life_days": (1, set()),
}


def stale_tables(before, now):
    tables = {
        FACTORS: FACTOR_SETTINGS,
        OF_USERS: similarity_settings("user"),
        OF_ITEMS: similarity_settings("item"),
    }
    run = SimpleNamespace(manifest={"settings": before.as_json(), "rows": tables}, read=str)
    return {name for name in tables if PreviousRun(run, now).table(name, tables[name]) is None}


@pytest.mark.parametrize("key", CHANGES)
def test_a_setting_makes_stale_the_tables_that_depend_on_it(key):
    value, expected = CHANGES[key]
    assert BEFORE.changed({key: value}) != BEFORE
    assert stale_tables(BEFORE, BEFORE.changed({key: value})) == expected


def test_every_setting_of_dfm_is_listed():
    assert {f"dfm.{key}" for key in DfmSettings.model_fields} <= CHANGES.keys()


def test_a_table_without_features_changes_nothing():
    assert stale_tables(Settings(), Settings(items={"label": "title"})) == set()
