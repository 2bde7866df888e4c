"""`events.id`: which rows correct or cancel an event, and which ids are none of an event."""

import pytest

from recs_core import InputError, Settings
from recs_core.pipeline.ingest import check_events
from tests.support.frames import dataset, events_of, frame

LINES = ["1,a,2024-03-01,paid,2", "2,b,2024-03-01,paid,2", "3,c,2024-03-01,cancelled,1"]
LATER_LINES = ["1,a,2024-03-02,cancelled,1", "3,c,2024-03-01,paid,2"]


def read(spark, tmp_path, lines, **events):
    (tmp_path / "log.csv").write_text("\n".join(["line,item,time,status,version", *lines]))
    settings = {"path": f"{tmp_path}/log.csv", "user": "length(item)", "time": "time", "id": "line"}
    return dataset(spark, events=settings | events)


@pytest.mark.parametrize(
    ("where", "items"),
    [
        ("status <> 'cancelled'", "bc"),
        pytest.param("time < '2024-03-02' AND status <> 'cancelled'", "abc", marks=pytest.mark.slow),
        pytest.param("version = max(version) OVER (PARTITION BY line)", "abc", marks=pytest.mark.slow),
    ],
)
def test_a_later_row_that_where_leaves_out_cancels_its_event(spark, tmp_path, where, items):
    data = read(spark, tmp_path, LINES + LATER_LINES, where=where)
    assert "".join(event[1] for event in events_of(data)) == items
    counts = data.row_counts.as_json()
    assert (counts["events"], counts["filtered"]) == (len(items), 5 - len(items))


@pytest.mark.slow
def test_in_a_table_without_an_order_a_cancellation_is_final(spark):
    rows = frame(spark, line=[1, 1, 2], user=[1, 1, 1], item=[5, 5, 6], paid=[False, True, True])
    events = check_events(rows, Settings(events={"id": "line", "where": "paid"}))
    assert events.items.to_pylist() == [6]


@pytest.mark.slow
def test_an_orders_id_is_refused_and_a_few_changed_items_are_not(spark, tmp_path):
    lines = [f"{n // 2},i{n},2024-03-01,paid,1" for n in range(40)]
    with pytest.raises(InputError, match=r"events\.id.*20 of 40 rows.*events\.basket = 'line'"):
        read(spark, tmp_path, lines)
    assert read(spark, tmp_path, lines[:6]).counts["events"] == 3
