import json

import pytest

from recs_core import InputError, Settings
from recs_core.config.loading import apply_overrides, validate_settings
from recs_core.config.secrets import Redactor

SOURCES = [
    {"options": {"url": "jdbc:oracle:thin:shop/invented9@db.invalid:1521/orders"}},
    {"options": {"url": "jdbc:sqlserver://db.invalid;accessKey=invented9"}},
    {"options": {"apiKey": "invented9"}},
    {"options": {"sessionInitStatement": "SET pin=invented9"}},
    {"path": "s3a://shop:invented9@bucket/log"},
    {"path": "abfss://logs@shop.invalid/log?sv=2020&sig=invented9"},
]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("place", ["events", "items", "forget"])
def test_no_secret_reaches_a_manifest_or_a_message(source, place):
    config = {"events": {"forget": source}} if place == "forget" else {place: source}
    assert "invented9" not in json.dumps(Settings(**config).as_json())
    redactor = Redactor()
    redactor.learn(config)
    [text] = source.get("options", source).values()
    assert "invented9" not in redactor.redact(f"No suitable driver for {text}.")


def test_a_driver_may_quote_only_the_password():
    redactor = Redactor()
    redactor.learn({"events": SOURCES[0]})
    assert redactor.redact("Denied for invented9 on orders") == "Denied for *** on orders"


def test_harmless_options_and_globs_stay():
    events = {"path": "hdfs://host/day=?/*.csv", "options": {"sep": ";", "multiLine": False}}
    assert events.items() <= Settings(events=events).as_json()["events"].items()


@pytest.mark.parametrize(
    "override",
    [
        "events.options=invented9",
        'events.options.key=["invented9"]',
        "output.top_n=shop/invented9@db",
        "u/invented9@db",
    ],
)
def test_a_bad_setting_is_not_quoted_if_it_may_be_a_secret(override):
    with pytest.raises(InputError) as refusal:
        validate_settings(apply_overrides({}, [override]))
    assert "invented9" not in str(refusal.value)
