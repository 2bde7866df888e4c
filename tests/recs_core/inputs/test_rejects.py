"""The table of rejected rows says where each came from, and holds no column that the settings do not use."""

import json

import pytest

from recs_core import InputError
from tests.support.frames import dataset


def rejected(spark, **events):
    rows = dataset(spark, events=events | {"max_rejected": 1}).rejected.collect()
    return sorted((row.file.rpartition("/")[2], row.row_number, row.reason, row.row) for row in rows)


def test_a_rejected_row_has_its_place_and_only_the_used_columns(spark, tmp_path):
    (tmp_path / "1.csv").write_text("user,item,email\na,x,a@example.org\n,y,guest@example.org\n")
    (tmp_path / "2.csv").write_text("user,item,email\nb,x,b@example.org,extra\nb,y,b@example.org\n")
    assert rejected(spark, path=str(tmp_path)) == [
        ("1.csv", 2, "no user", '{"item":"y"}'),
        ("2.csv", 1, "malformed row", None),
    ]


@pytest.mark.slow
def test_nested_fields_are_left_out_too_and_a_split_file_keeps_its_numbers(spark, tmp_path):
    lines = [
        {"who": {"id": n if n % 400 else None, "email": "x@example.org"}, "item": n} for n in range(1, 1000)
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    spark.conf.set("spark.sql.files.maxPartitionBytes", "10000")
    try:
        rows = rejected(spark, path=f"{tmp_path}/log.jsonl", user="who.id")
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")
    assert rows == [
        ("log.jsonl", n, "no user", json.dumps({"item": n, "who": {}}, separators=",:")) for n in (400, 800)
    ]


@pytest.mark.slow
def test_unreadable_prices_count_toward_the_allowed_share(spark, tmp_path):
    (tmp_path / "log.csv").write_text("user,item\na,1\n")
    (tmp_path / "items.csv").write_text("item,price\n1,5\n2,6\n3,7\n4,8 EUR\n")
    with pytest.raises(InputError, match="price is not a number"):
        dataset(
            spark,
            events={"path": f"{tmp_path}/log.csv"},
            items={"path": f"{tmp_path}/items.csv", "price": "price"},
        )
