"""Sources of every kind, and columns that the settings do not use."""

import json
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recs_core import InputError, Settings
from tests.support.frames import dataset, events_of, frame

PAIRS = [("a", "x"), ("b", "y")]


def pairs(spark, **events):
    return [event[:2] for event in events_of(dataset(spark, events=events))]


def written(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"user": ["a", "b"], "item": ["x", "y"]} | columns), path)
    return str(path)


def test_every_column_setting_takes_sql_and_a_table_a_query(spark, tmp_path):
    lines = [
        {"who": {"id": x}, "ms": "1709251200000", "cart": [{"sku": f"{y}-S"}, {"sku": f"{y}-M"}]}
        for x, y in PAIRS
    ]
    (tmp_path / "log.jsonl").write_text("\n".join([*map(json.dumps, lines), "{broken"]))
    events = {
        "path": f"{tmp_path}/log.jsonl",
        "sql": "SELECT *, explode(cart) AS line FROM source WHERE '{' != ''",
    }
    events |= {"user": "who.id", "item": "split(line.sku, '-')[0]", "time": "timestamp_millis(bigint(ms))"}
    data = dataset(spark, events=events | {"max_rejected": 0.5})
    assert events_of(data) == [(*pair, 1709251200.0, 1.0) for pair in PAIRS]
    counts = {"read": 3, "made_by_sql": 2, "events": 2, "duplicates": 2, "filtered": 0, "rejected": 1}
    assert data.row_counts.as_json() == counts


@pytest.mark.slow
def test_bad_bytes_in_json_matter_only_in_an_id(spark, tmp_path):
    if spark.version < "4":
        pytest.skip("Spark 3.5 cannot decode past a bad byte")
    lines = [json.dumps({"user": x, "item": y, "town": "Köln"}, ensure_ascii=False) for x, y in PAIRS]
    (path := tmp_path / "log.jsonl").write_bytes(b"\xef\xbb\xbf" + "\r\n".join(lines).encode("latin-1"))
    assert pairs(spark, path=str(path)) == PAIRS
    with pytest.raises(InputError, match=r"options\.encoding"):
        pairs(spark, path=str(path), item="town")
    path.write_bytes("\r\n".join(lines).encode("latin-1"))
    named = pairs(spark, path=str(path), item="town", options={"encoding": "windows-1252"})
    assert named == [("a", "Köln"), ("b", "Köln")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("csv", '\ufeffuser,"item"\r\na,x\r\nb,y\r\n'),
        ("jsonl", '{"user": "a", "item": "x"}\n{"user": "b", "item": "y"}\n'),
    ],
)
def test_a_path_may_look_like_a_glob(spark, tmp_path, suffix, content):
    (path := tmp_path / f"sales [1] {{x}}.{suffix}").write_bytes(content.encode())
    assert pairs(spark, path=str(path)) == PAIRS


@pytest.mark.slow
def test_a_number_keeps_its_fraction_under_a_pattern(spark, tmp_path):
    path = written(tmp_path / "log.parquet", time=[20240301000000.25, 20240301000010.0])
    data = dataset(spark, events={"path": path, "time": "time", "time_format": "yyyyMMddHHmmss[.SS]"})
    assert [event[2] for event in events_of(data)] == [1709251200.25, 1709251210]


def test_a_query_reads_the_catalog_and_runs_no_command(spark):
    frame(spark, user=["a", "b"], item=["x", "y"]).createOrReplaceTempView("sales")
    with pytest.raises(InputError, match=r"events\.sql fails"):
        pairs(spark, sql="DROP VIEW sales")
    assert pairs(spark, sql="WITH own AS (SELECT * FROM sales) SELECT * FROM own") == PAIRS


@pytest.mark.classic
def test_a_database_needs_no_path_and_its_password_is_not_stored(spark, tmp_path):
    url = "jdbc:derby:memory:shop;create=true;password=hush"
    spark._jvm.System.setProperty("derby.stream.error.file", str(tmp_path / "derby.log"))
    frame(spark, customer=[1, 2], item=[3, 4]).write.jdbc(url, "sales")
    events = {
        "format": "jdbc",
        "options": {"url": url, "dbtable": "sales", "password": "hush"},
        "user": "customer",
    }
    assert pairs(spark, **events) == [(1, 3), (2, 4)]
    assert "hush" not in json.dumps(Settings(events=events).as_json())


def test_every_row_is_accounted_for(spark, tmp_path):
    lines = ["a,x,2024-03-01,buy"] * 3 + [
        'b,y,2024-03-02,"two\nlines, with, some, commas"',
        ",x,2024-03-01,buy",
    ]
    lines += ["c,x,2024-03-01,return", "d,x,2024-04-01,buy", "gone,x,2024-03-01,buy"]
    (tmp_path / "log.csv").write_text("\n".join(["user,item,time,kind", *lines]))
    (tmp_path / "forget.csv").write_text("user\ngone")
    events = {"path": f"{tmp_path}/log.csv", "time": "time", "where": "kind != 'return'", "max_rejected": 0.5}
    data = dataset(spark, "2024-03", events=events | {"forget": f"{tmp_path}/forget.csv"})
    assert data.row_counts.as_json() == {
        "read": 8,
        "events": 2,
        "duplicates": 2,
        "filtered": 3,
        "rejected": 1,
    }


@pytest.mark.slow
def test_an_unused_column_stops_nothing(spark, tmp_path):
    odd = {
        "clock": pa.array([1, 2], pa.time32("ms")),
        "huge": pa.nulls(2, pa.decimal256(50)),
    }
    odd |= {"Note": [1, 2], "note": [1, 2], "a.b `c`": [1, 2], "_malformed": [1, 2], "bytes": [b"\xff", b""]}
    assert pairs(spark, path=written(tmp_path / "odd.parquet", **odd)) == PAIRS
    with pytest.raises(InputError, match=r"cannot read the column 'huge'.*Export it as text"):
        pairs(spark, path=f"{tmp_path}/odd.parquet", user="huge")

    written(tmp_path / "two/1.parquet", note=[1, 2])
    written(tmp_path / "two/2.parquet", note=["one", "two"], user=["a", None])
    data = dataset(spark, events={"path": f"{tmp_path}/two", "max_rejected": 0.5})
    assert [json.loads(row.row)["item"] for row in data.rejected.collect()] == ["y"]

    lines = [
        b'{"user": "a", "item": "x", "more": {"Size": 1, "size": 2}}',
        b'{"user": "b", "item": "y", "e": [1, "two"]}',
    ]
    (tmp_path / "log.jsonl").write_bytes(b"\n".join(lines))
    assert pairs(spark, path=f"{tmp_path}/log.jsonl") == PAIRS
    (tmp_path / "log.dat").write_bytes(b"user\titem\te\t_malformed\na\tx\t\xe9\t1\nb\ty\t\t2\n")
    assert pairs(spark, path=f"{tmp_path}/log.dat", format="tsv") == PAIRS


@pytest.mark.parametrize("path", ["sales", "sales/day=1", "sales/*/*.parquet"])
def test_a_delta_folder_is_not_read_as_plain_parquet(spark, tmp_path, path):
    written(tmp_path / "sales/day=1/deleted.parquet")
    written(tmp_path / "sales/_delta_log/0.checkpoint.parquet")
    with pytest.raises(InputError, match="format 'delta'"):
        pairs(spark, path=f"{tmp_path}/{path}")


def test_a_subfolder_is_not_left_out_in_silence_and_a_jobs_output_is_not_read(spark, tmp_path, caplog):
    caplog.set_level("WARNING", "recs")
    written(tmp_path / "log [v2]/1.parquet")
    written(
        tmp_path / f"log [v2]/out/fire/runs/2024-03-20240401T000000-{uuid.uuid4().hex[:6]}/fallback/1.parquet"
    )
    assert (pairs(spark, path=f"{tmp_path}/log [v2]"), caplog.text) == (PAIRS, "")
    written(tmp_path / "log [v2]/april/2.parquet")
    with pytest.raises(InputError, match="recursiveFileLookup"):
        pairs(spark, path=f"{tmp_path}/log [v2]")
    assert pairs(spark, path=f"{tmp_path}/log [v2]", options={"recursiveFileLookup": False}) == PAIRS
    with pytest.raises(InputError, match="also covers what a job has written"):
        pairs(spark, path=f"{tmp_path}/log [v2]", options={"recursiveFileLookup": True})


@pytest.mark.slow
@pytest.mark.parametrize("decimals_in", ["events", "items"])
def test_whole_decimals_match_ids_written_as_integers(spark, tmp_path, decimals_in):
    (tmp_path / "ids.csv").write_text("user,item\na,0\nb,10\n")
    paths = dict.fromkeys(["events", "items"], f"{tmp_path}/ids.csv")
    paths[decimals_in] = written(
        tmp_path / "ids.parquet", item=pa.array([Decimal(0), Decimal(10)], pa.decimal128(38, 9))
    )
    assert dataset(spark, **{name: {"path": path} for name, path in paths.items()}).counts["items"] == 2


@pytest.mark.slow
def test_odd_ids_get_a_warning_with_examples(spark, tmp_path, caplog):
    lines = [f"guest,{n % 10}" for n in range(30)] + [f"u{n},{n}" for n in range(10)]
    tables = {
        "events": ["user,item", *lines],
        "users": ["user", "guest", "v1"],
        "items": ["item", "x", *"012345"],
    }
    for name, rows in tables.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(rows))
    dataset(spark, **{name: {"path": f"{tmp_path}/{name}.csv"} for name in tables})
    assert "The user 'guest' has 75% of all events" in caplog.text
    assert (
        "4 of the 10 items in the events are not in the items table, such as '6', '7', '8'. It has 'x'"
        in caplog.text
    )
    assert "10 of the 11 users in the events are not in the users table" in caplog.text
