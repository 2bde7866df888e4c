"""Files as people and programs save them give the events of a clean file, with nothing in the config."""

import json
from datetime import UTC, datetime, time

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from recs_core import InputError
from tests.support.frames import dataset, events_of

pytestmark = pytest.mark.slow

TIMES = [datetime(2024, 3, day, 14, 30, tzinfo=UTC) for day in (5, 6, 16, 28)]
EVENTS = [(f"u{n}", f"i{n}", when.timestamp(), 1.0) for n, when in enumerate(TIMES)]
ROWS = [{"user": f"u{n}", "item": f"i{n}", "time": f"{when:%F %T}"} for n, when in enumerate(TIMES)]
OBJECTS = [json.dumps(row | {"note": '"} {', "tags": [{"a": 1}]}) for row in ROWS]


def csv(pattern="%F %T", separator=",", rows=slice(None)):
    lines = [f'u{n}{separator}i{n}{separator}"{when:{pattern}}"' for n, when in enumerate(TIMES)]
    return "\n".join([separator.join(ROWS[0]), *lines[rows]]) + "\n"


def read(spark, folder, files, timezone="UTC", items=None, **events):
    for name, content in files.items():
        path = folder / "log" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_bytes(content.encode())
        else:
            (pa.orc.write_table if name.endswith("orc") else pq.write_table)(pa.table(content), str(path))
    sections = {"events": {"path": str(folder / "log"), "time": "time"} | events}
    if items:
        sections["items"] = items
    return dataset(spark, period={"timezone": timezone}, **sections)


def columns(rows, unit="us", **more):
    table = {name: [row[name] for row in ROWS[rows]] for name in ("user", "item")}
    return table | {"time": pa.array(TIMES[rows], pa.timestamp(unit, "UTC"))} | more


FIRST, REST = slice(2), slice(2, 4)
FILES = {
    "a title, tabs and no extension": {"sales": "Sales\t\t\n\t\t\n" + csv(separator="\t")},
    "a title, and a separator at each line's end": {"a.csv": "Sales\n" + csv().replace("\n", ",\r\n")},
    "empty cells above the header": {"a.csv": ",,\n" + csv()},
    "two layouts": {
        "a.csv": "sep=;\n" + csv(separator=";", rows=FIRST),
        "b.csv": csv(rows=REST),
        "c.csv": "",
    },
    "day first": {"a.csv": csv("%d.%m.%Y %H:%M")},
    "month first, with two digits of the year": {"a.csv": csv("%m/%d/%y %I:%M %p")},
    "a weekday and an offset": {"a.csv": csv("%a %b %e %T %z %Y")},
    "names in full": {"a.csv": csv("%A, %B %d, %Y at %H:%M GMT")},
    "a zone's letters": {"a.csv": csv("%F 15:30:00 CET")},
    "digits": {"a.csv": csv("%Y%m%d%H%M")},
    "a spreadsheet's days": {
        "a.parquet": columns(slice(4), time=[x.timestamp() / 86400 + 25569 for x in TIMES])
    },
    "folders of dates": {"2024/03/05/a": "\n".join(OBJECTS[FIRST]), "2024/03/16/b": "\n".join(OBJECTS[REST])},
    "objects end to end": {"a.json": "".join(OBJECTS[:3]) + "\r" + OBJECTS[3]},
    "indented objects": {"a.json": "\n".join(json.dumps(row, indent=1) for row in ROWS)},
    "an indented array": {"a.json": json.dumps(ROWS, indent=1)},
    "two units of time": {"a.parquet": columns(FIRST, "ns"), "b.parquet": columns(REST, "ms", new=[1, 2])},
    "a time of day": {"a.parquet": columns(slice(4), clock=[time(12)] * 4)},
}


@pytest.mark.parametrize("files", FILES.values(), ids=FILES)
def test_the_files_give_the_clean_events(spark, tmp_path, files):
    assert events_of(read(spark, tmp_path, files)) == EVENTS


@pytest.mark.parametrize("suffix", ["parquet", "orc"])
def test_a_file_that_lacks_a_used_column_is_named(spark, tmp_path, suffix):
    texts = [row["time"] for row in ROWS]  # Spark 3.5 cannot read the zoned times that Arrow writes to ORC.
    files = {
        f"a.{suffix}": columns(FIRST, time=texts[FIRST], status=["paid"] * 2),
        f"b.{suffix}": columns(REST, time=texts[REST], state=["paid"] * 2),
    }
    with pytest.raises(InputError, match=rf"b\.{suffix} lacks 'status'.*mergeSchema"):
        read(spark, tmp_path, files, where="status = 'paid'")
    merged = read(
        spark, tmp_path, files, where="coalesce(status, state) = 'paid'", options={"mergeSchema": True}
    )
    assert events_of(merged) == EVENTS


def test_ids_of_several_types_become_text(spark, tmp_path):
    files = {"a.parquet": columns(FIRST, user=[7.0, 8.0]), "b.parquet": columns(REST)}
    assert [event[0] for event in events_of(read(spark, tmp_path, files))] == ["7", "8", "u2", "u3"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_partition_keeps_its_zeros(spark, tmp_path, suffix):
    parts = [csv(rows=rows) if suffix == "csv" else columns(rows) for rows in (FIRST, REST)]
    files = {f"store={store}/a.{suffix}": part for store, part in zip(["07", "12"], parts, strict=True)}
    data = read(spark, tmp_path, files, user="store", where="store > 5")
    assert [event[0] for event in events_of(data)] == ["07", "07", "12", "12"]


def test_later_rows_decide_between_day_and_month(spark, tmp_path):
    early_days = "".join(f"u{n},x,05/03/2024\n" for n in range(1100))
    data = read(spark, tmp_path, {"a.csv": f"user,item,time\n{early_days}a,x,13/03/2024\n"})
    assert (data.period.label, data.counts["events"]) == ("2024-03", 1101)


def test_letters_of_several_zones_are_those_of_the_shops_zone(spark, tmp_path):
    files = {"a.csv": csv("%F 15:30:00 BST")}
    assert events_of(read(spark, tmp_path, files, timezone="Europe/London")) == EVENTS
    with pytest.raises(InputError, match=r"Several zones.*period\.timezone"):
        read(spark, tmp_path, files)


def test_a_nested_key_needs_no_quotes_and_one_with_a_default_may_be_absent(spark, tmp_path):
    lines = [json.dumps(row | {"user": {"$oid": row["user"]}}) for row in ROWS]
    data = read(
        spark, tmp_path, {"a.json": "\n".join(lines)}, user="user.$oid", weight="coalesce(cart.size, 1)"
    )
    assert events_of(data) == EVENTS


def test_ids_that_have_lost_digits_are_called_so(spark, tmp_path):
    with pytest.raises(InputError, match="floats, which lose digits"):
        read(spark, tmp_path, {"a.parquet": columns(FIRST, user=[1e17, 2e17])})


def test_an_id_that_no_database_takes_costs_its_row_and_a_title_may_hold_any_character(spark, tmp_path):
    (tmp_path / "items.csv").write_text("item,title\ni0,Caf\ufffd\n")
    lines = [json.dumps(row) for row in [*ROWS, ROWS[0] | {"user": "a\0"}, ROWS[0] | {"item": "x" * 3000}]]
    items = {"path": f"{tmp_path}/items.csv", "text": ["title"]}
    data = read(spark, tmp_path, {"a.json": "\n".join(lines)}, items=items, max_rejected=0.5)
    assert (events_of(data), data.rejected_counts) == (EVENTS, {"events: unusable id": 2})


def test_a_nested_key_may_have_letters_that_sql_takes_only_in_backticks(spark, tmp_path):
    lines = [json.dumps({"käufer": {"größe": row["user"]}} | row) for row in ROWS]
    data = read(spark, tmp_path, {"log.jsonl": "\n".join(lines)}, user="käufer.größe")
    assert events_of(data) == EVENTS


def test_sql_takes_the_keys_of_a_mongodb_export(spark, tmp_path):
    lines = [json.dumps(row | {"paid": {"$numberDecimal": f"{n}9.5"}}) for n, row in enumerate(ROWS)]
    where = "paid.$numberDecimal > 20 AND 'a.$b' LIKE 'a.__'"
    assert events_of(read(spark, tmp_path, {"log.jsonl": "\n".join(lines)}, where=where)) == EVENTS[2:]


def test_a_decimal_point_elsewhere_says_that_a_comma_groups_thousands(spark, tmp_path):
    text = 'user,item,time,paid\na,x,2024-03-05,"1,200"\nb,x,2024-03-05,2.5\nc,x,2024-03-05,1\n'
    data = read(spark, tmp_path, {"a.csv": text}, weight="paid", where="paid > 2")
    assert [event[3] for event in events_of(data)] == [1200, 2.5]


def test_a_spreadsheets_unicode_text_needs_only_its_encoding(spark, tmp_path):
    (tmp_path / "log").mkdir()
    (tmp_path / "log/a.txt").write_bytes(csv(separator="\t").replace("\n", "\r\n").encode("utf-16"))
    assert events_of(read(spark, tmp_path, {}, options={"encoding": "UTF-16"})) == EVENTS
