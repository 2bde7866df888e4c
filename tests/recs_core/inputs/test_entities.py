import json

import pytest

from recs_core import InputError
from tests.support.frames import dataset, frame


def read(spark, tmp_path, table, bought=(1, 2), **items):
    frame(spark, user=["a"] * len(bought), item=list(bought)).write.parquet(str(tmp_path / "events"))
    (tmp_path / "items.csv").write_text(table)
    events = {"path": str(tmp_path / "events")}
    return dataset(spark, events=events, items={"path": str(tmp_path / "items.csv")} | items)


def test_equal_features_share_a_profile_and_an_identical_row_is_harmless(spark, tmp_path):
    data = read(spark, tmp_path, "item,title\n1,Red mug\n1,Red mug\n3,MUG (red)\n4,Teapot\n", text=["title"])
    assert data.catalogue.ids.to_pylist() == [1, 2, 3, 4]
    assert data.catalogue.profiles.tolist() == [0, -1, 0, 1]


@pytest.mark.slow
def test_an_accent_is_the_same_however_it_is_composed(spark, tmp_path):
    data = read(spark, tmp_path, "item,brand\n1,Caf\u00e9\n2,Cafe\u0301\n3,Cafe\n", categorical=["brand"])
    assert data.catalogue.profiles.tolist() == [0, 0, 1]


def test_an_unreadable_cell_costs_that_cell_and_a_row_of_totals_is_no_item(spark, tmp_path):
    table = 'item,colour,price,v\n1,red,call us,[1]\n2,red,,[1]\n3,red,5,"[1, x]"\n4,red,5,\nTotal,,10,\n'
    data = read(spark, tmp_path, table, categorical=["colour"], numeric=["price"], vector=["v"])
    assert (data.catalogue.ids.to_pylist(), data.catalogue.profiles.tolist()) == ([1, 2, 3, 4], [0, 0, 1, 1])
    reasons = ["price is not a number", "row of totals", "v is not a vector"]
    assert sorted(row.reason for row in data.rejected.collect()) == reasons


@pytest.mark.slow
def test_a_vector_is_unusable_if_any_of_its_numbers_is(spark, tmp_path):
    good = ["[1, 2]", "[]", "", "[-3e38, 3e38]", "[0, 0]", "[2, 1]"]
    bad = ["[1, null]", "[null, null]", "[NaN, 1]", "[1, Infinity]", "[-Infinity, 1]"]
    rows = "".join(f'{item},"{vector}"\n' for item, vector in enumerate(good + bad))
    data = read(spark, tmp_path, f"item,v\n{rows}", vector=["v"])
    assert sorted(json.loads(row.row)["v"] for row in data.rejected.collect()) == sorted(bad)


def test_ids_become_text_when_the_table_has_some_that_are_no_numbers(spark, tmp_path):
    assert read(spark, tmp_path, "item\n1\nPOST\n").catalogue.ids.to_pylist() == ["1", "2", "POST"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        ("item,colour\n1,red\n1,blue\n", {"categorical": ["colour"]}, "lists 1 more than once"),
        ("item\n8\n9\n", {}, r"No id in \[items\] occurs in the events"),
        ("item,price\n1,3 EUR\n", {"numeric": ["price"]}, "price is not a number"),
        ('item,v\n1,"[1, 2]"\n2,[1]\n', {"vector": ["v"]}, "from 1 to 2 numbers"),
        ("item,colour\n1,red\n", {"categorical": ["color"]}, "Did you mean 'colour'"),
        ("item,stock\n1,0\n", {"eligible": "stock > 0"}, "No item meets"),
    ],
    ids=["repeated", "no match", "number", "vector", "column", "eligible"],
)
def test_a_bad_table_names_its_fault(spark, tmp_path, table, settings, message):
    with pytest.raises(InputError, match=message):
        read(spark, tmp_path, table, **settings)
