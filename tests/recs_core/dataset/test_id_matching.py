"""Ids that differ in leading zeros, case or spaces match if one reading is possible, or are refused."""

import numpy as np
import pyarrow as pa
import pytest

from recs_core import InputError
from recs_core.numerics.spellings import spelling_keys
from recs_core.spark.spellings import spelling_key
from tests.support.frames import dataset, events_of, frame


def read(spark, tmp_path, tables, **sections):
    for name, text in tables.items():
        (tmp_path / f"{name}.csv").write_text(text.replace(";", "\n"))
    paths = {name: str(tmp_path / f"{name}.csv") for name in tables}
    for name in paths.keys() & {"events", "users", "items"}:
        sections[name] = {"path": paths[name]} | sections.get(name, {})
    if "forget" in paths:
        sections["events"]["forget"] = paths["forget"]
    if "exclude" in paths:
        sections["output"] = {"exclude": paths["exclude"], "exclude_seen": False}
    return dataset(spark, **sections)


def pairs(data):
    return [event[:2] for event in events_of(data)]


def test_spark_and_arrow_give_an_id_the_same_key(spark):
    ids = ["007", "0 07", "A\tb\N{NO-BREAK SPACE}", "Österreich", "000", "70", "it's"]
    table = frame(spark, id=ids)
    keys = [key for [key] in table.select(spelling_key(table, "id")).collect()]
    assert (
        keys == spelling_keys(pa.array(ids)).to_pylist() == ["7", "7", "ab", "österreich", "", "70", "it's"]
    )


def test_every_table_matches_the_events_in_another_spelling(spark, tmp_path, blocks):
    blocks(3)
    tables = {
        "events": "user,item;001,0A;002,0B;002,0b;003,0A",
        "users": "user,land;1,fr;2,U K",
        "items": "item,land,stock;a,FR,1;b,UK,0",
        "forget": "user;3",
        "exclude": "user,item;1,b",
    }
    data = read(
        spark, tmp_path, tables, users={"market": "land"}, items={"market": "land", "eligible": "stock > 0"}
    )
    assert pairs(data) == [("001", "0A"), ("002", "0B"), ("002", "0B")]
    assert (data.catalogue.ids.to_pylist(), data.catalogue.eligible.tolist()) == (["0A", "0B"], [True, False])
    users = {
        block.ids[row].as_py(): block.take(np.array([row]))
        for block in data.users.collect()
        for row in range(len(block))
    }
    assert {name: user.excluded.indices.tolist() for name, user in users.items()} == {"001": [1], "002": []}
    assert [users[name].markets.tolist() for name in ("001", "002")] == [
        [bits] for bits in data.catalogue.markets.tolist()
    ]


@pytest.mark.slow
@pytest.mark.parametrize("role", ["user", "item"])
def test_two_spellings_in_the_events_are_refused_until_a_setting_says_what_they_are(
    spark, tmp_path, blocks, role
):
    blocks(3)
    other_role = "item" if role == "user" else "user"
    tables = {"events": f"{role},{other_role};00107,a;107,b"}
    with pytest.raises(InputError, match=f"{role}s '00107' and '107'.*leading zeros.*{role}_spellings"):
        read(spark, tmp_path, tables)
    for reading, count in [("same", 1), ("different", 2)]:
        assert (
            read(spark, tmp_path, tables, events={f"{role}_spellings": reading}).counts[f"{role}s"] == count
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tables", "sections", "message"),
    [
        ({"events": "user,item;a,x", "items": "item;x;X"}, {}, r"\[items\] lists both 'X' and 'x'"),
        ({"events": "user,item;a,x", "users": "user;a;A"}, {}, r"\[users\] lists both 'A' and 'a'"),
        ({"events": "user,item;ab,x;AB,y;c,x", "forget": "user;ab"}, {}, "events.forget fits both"),
        (
            {"events": "user,item;a,x", "users": "user,m;a,01;b,1", "items": "item,m;x,01;y,1"},
            {"users": {"market": "m"}, "items": {"market": "m"}},
            "both have the markets '01' and '1'",
        ),
    ],
    ids=["items", "users", "forget", "markets"],
)
def test_two_readings_are_refused_with_both_spellings(spark, tmp_path, tables, sections, message):
    with pytest.raises(InputError, match=message):
        read(spark, tmp_path, tables, **sections)


@pytest.mark.slow
def test_where_case_tells_users_apart_only_the_listed_one_is_forgotten(spark, tmp_path):
    tables = {"events": "user,item;ab,x;AB,y", "forget": "user;ab"}
    assert pairs(read(spark, tmp_path, tables, events={"user_spellings": "different"})) == [("AB", "y")]
