import gzip
import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from recs_core import InputError, limits
from tests.support.frames import dataset, events_of, frame

NOON = 1709294400.0  # 2024-03-01 12:00 UTC
CLEAN = [("007", "café", NOON, 2.5), ("8", 'a, "b"', NOON + 3600, 1.0)]
CSV = 'user,item,time,stars\n007,café,2024-03-01 12:00:00,2.5\n8,"a, ""b""",2024-03-01T14:00:00+01:00,1\n'
SEMICOLONS = CSV.replace(",", ";").replace("a;", "a,").replace("2.5", "2,5")
JSON_LINES = "".join(
    json.dumps({"user": user, "item": item, "time": time * 1000, "stars": stars}) + "\n"
    for user, item, time, stars in CLEAN
)


def read(spark, tmp_path, content, name="log.csv", period=None, **events):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return dataset(spark, period, events={"path": str(tmp_path / name), "time": "time"} | events)


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("log.csv.gz", gzip.compress(CSV.encode()), {}),
        ("log.csv", "\ufeff" + CSV.replace("user,item", "User, ITEM ").replace("\n", "\r\n,,,\r\n"), {}),
        ("log.csv", CSV.encode("cp1252"), {"options": {"encoding": "windows-1252"}}),
        ("my log.csv", ",note,note," + CSV.replace("\n", "\n0,,,", 2), {}),
        ("log.csv", CSV.replace("2.5", '"2.5"').replace("\n", "\r\n", 2), {}),
        ("log.csv", CSV.replace("\n", "\r"), {}),
        ("log.csv", CSV.replace("\n", "\r\n").encode("utf-16"), {"options": {"encoding": "UTF-16"}}),
        ("log.tsv", CSV.replace(",", "\t").replace("a\t", "a,"), {}),
        ("log.csv", SEMICOLONS, {}),
        ("log.csv", "Sales in March,,,\n\n" + CSV, {"title_rows": 1}),
        ("log.csv", CSV.replace("\n8,", "\n8.0,"), {"float_ids": True}),
        (
            "log.csv",
            CSV.replace("2024-03-01 12:00:00", "1/3/2024 12:00").replace(
                "2024-03-01T14:00:00+01:00", "1/3/2024 13:00"
            ),
            {"time_format": "d/M/yyyy H:mm"},
        ),
        ("log.jsonl", JSON_LINES, {}),
    ],
    ids=[
        "gzip",
        "spreadsheet",
        "windows-1252",
        "blank and repeated headings",
        "mixed line ends",
        "CR",
        "UTF-16",
        "tabs",
        "decimal commas",
        "title",
        "ids as floats",
        "day first",
        "json",
    ],
)
@pytest.mark.slow
def test_files_give_the_same_events(spark, tmp_path, name, content, settings):
    assert events_of(read(spark, tmp_path, content, name, weight="stars", **settings)) == CLEAN


@pytest.mark.parametrize("written", ["2024-03-01 21:00", "2024-03-01 12:00Z"], ids=["wall clock", "instant"])
def test_parquet_from_pandas_has_nanoseconds_and_unsigned_ids(spark, tmp_path, written):
    columns = {
        "user": np.uint64([2**64 - 1]),
        "item": np.uint32([2**32 - 1]),
        "time": pd.to_datetime([written]),
    }
    pd.DataFrame(columns).to_parquet(tmp_path / "log.parquet")
    events = {"path": f"{tmp_path}/log.parquet", "time": "time"}
    data = dataset(spark, events=events, period={"timezone": "Asia/Tokyo"})
    assert events_of(data) == [(2**64 - 1, 2**32 - 1, NOON, 1.0)]


@pytest.mark.slow
@pytest.mark.parametrize("first", ["row", ""])
def test_files_with_their_columns_in_different_orders_are_joined_by_name(spark, tmp_path, first):
    (tmp_path / "other.csv").write_text(f"{first},item,user,time\n0,x,a,2024-03-01\n")
    data = read(spark, tmp_path, f"{first},User,item,time\n0,b,y,2024-03-01\n", path=str(tmp_path))
    assert [event[:2] for event in events_of(data)] == [("a", "x"), ("b", "y")]


@pytest.mark.slow
def test_a_stray_event_far_ahead_does_not_become_the_period(spark, tmp_path):
    lines = [f"u{n},x,2020-03-{1 + n % 28:02}" for n in range(200)]
    data = read(spark, tmp_path, "\n".join(["user,item,time", *lines, "typo,y,2023-03-01"]))
    assert (data.period.label, data.counts["events"]) == ("2020-03", 200)
    assert data.rejected_counts == {"events: time far after the log": 1}


def test_a_log_past_a_limit_is_refused(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ITEMS", limits.ITEMS._replace(most=1))
    with pytest.raises(InputError, match="has 2 items, and the limit is 1"):
        read(spark, tmp_path, CSV)


@pytest.mark.slow
def test_a_context_is_the_same_as_a_whole_float(spark, tmp_path):
    log = "user,item,time,hour\n" + "".join(
        f"a,{n},2024-03-01,{x}\n" for n, x in enumerate(["20", "20.0", "2.05", ""])
    )
    [block] = read(spark, tmp_path, log, context=["hour"]).events.collect()
    assert block.contexts[0].to_pylist() == ["20", "20", "2.05", None]


def test_a_catalog_table_keeps_its_types_and_takes_sql(spark):
    times = pd.to_datetime([NOON] * 2, unit="s", utc=True)
    frame(spark, user=[1, 2], item=[5, 6], time=times, kind=["buy", "return"]).write.saveAsTable("orders")
    settings = {"table": "orders", "time": "time", "where": "kind = 'buy'", "weight": "length(kind)"}
    assert events_of(dataset(spark, events=settings)) == [(1, 5, NOON, 3.0)]


def test_unusable_rows_are_kept_with_their_reasons_and_later_ones_ignored(spark, tmp_path):
    lines = {
        "a,x,2024-03-01,1": None,
        "later,y,2024-04-01,1": None,
        ",x,2024-03-01,1": "no user",
        "a, ,2024-03-01,1": "no item",
        "a,x,,1": "no time",
        "a,x,1/3/2024,1": "unreadable time",
        "a,x,2999-01-01,1": "time in the future",
        "a,x,2024-03-01,NaN": "unusable weight",
        "a,x,2024-03-01,-Infinity": "unusable weight",
        "a,x,2024-03-01,1,extra": "malformed row",
    }
    log = "\n".join(["user,item,time,w", *lines])
    data = read(spark, tmp_path, log, period="2024-03", weight="w", max_rejected=1)
    assert data.counts == {"events": 1, "users": 1, "items": 1}
    assert data.rejected_counts == Counter(f"events: {reason}" for reason in lines.values() if reason)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("user,item,time\na,x,noon", {}, "or a pattern.*events.time takes SQL"),
        (CSV.encode("cp1252"), {}, "options.encoding"),
        (CSV, {"where": "strs > 1"}, "'stars'"),
        (CSV, {"path": "nowhere/*.csv"}, "matches no file"),
        (CSV, {"where": "time < '{period}'"}, "give --period"),
        ("", {}, "is empty"),
        (SEMICOLONS.replace("2,5", "2,500"), {"weight": "stars"}, "events.decimal = ','"),
        (CSV.replace("\n8,", "\n8.0,"), {}, "events.float_ids = true"),
        ("user,item,time\na,x,01/03/2024", {}, "'d/M/yyyy.* or .*'M/d/yyyy.*whichever is meant"),
    ],
    ids=[
        "time",
        "encoding",
        "sql",
        "path",
        "period",
        "empty",
        "decimal commas",
        "ids as floats",
        "day first",
    ],
)
def test_bad_input_names_its_remedy(spark, tmp_path, content, settings, message):
    with pytest.raises(InputError, match=message):
        read(spark, tmp_path, content, **settings)
