"""A cell that SQL in the settings fails on costs its row, and the row is named."""

import pandas as pd
import pytest

from recs_core import InputError
from tests.support.frames import dataset, events_of

LOG = pd.DataFrame({"user": [*"abc"], "item": [*"xyz"], "paid": ["2", "n/a", "2"], "count": [2, 0, 2]})
slow = pytest.mark.slow


def read(spark, folder, suffix="csv", items=None, **events):
    path = folder / f"log.{suffix}"
    LOG.to_csv(path, index=False) if suffix == "csv" else LOG.to_parquet(path)
    sections = {"events": {"path": str(path), "max_rejected": 0.5} | events}
    if items:
        sections["items"] = {"path": str(path)} | items
    # The options of the tests turn off the code generation that could compute a value outside its `try`.
    spark.conf.set("spark.sql.codegen.wholeStage", "true")
    try:
        return dataset(spark, **sections)
    finally:
        spark.conf.set("spark.sql.codegen.wholeStage", "false")


@pytest.mark.parametrize(
    ("suffix", "events"),
    [
        ("csv", {"weight": "paid * paid / 4"}),
        pytest.param("csv", {"weight": "coalesce(paid, 0) / 2"}, marks=slow),
        pytest.param("csv", {"where": "abs(paid) > 0"}, marks=slow),
        pytest.param("csv", {"sql": "SELECT user, item FROM source WHERE paid > 0"}, marks=slow),
        pytest.param("parquet", {"weight": "2 / count"}, marks=slow),
        pytest.param(
            "parquet", {"sql": "SELECT *, int(paid) / 2 AS w FROM source", "weight": "w"}, marks=slow
        ),
    ],
)
def test_the_row_is_rejected(spark, tmp_path, suffix, events):
    data = read(spark, tmp_path, suffix, **events)
    assert [(user, weight) for user, _, _, weight in events_of(data)] == [("a", 1), ("c", 1)]
    [row] = data.rejected.collect()
    assert (row.reason, row.row_number) == ("SQL fails", 2 if suffix == "csv" else None)


@slow
def test_sql_that_steps_around_the_cell_rejects_nothing(spark, tmp_path):
    data = read(spark, tmp_path, weight="IF(paid = 'n/a', 1, paid * 2)")
    assert ([event[3] for event in events_of(data)], data.rejected_counts) == ([4, 1, 4], {})


@slow
def test_many_such_rows_stop_the_job_with_an_example(spark, tmp_path):
    with pytest.raises(InputError, match=r"(?s)SQL fails: 1.*n/a.*try_cast"):
        read(spark, tmp_path, where="paid > 0", max_rejected=0.1)


@slow
def test_an_item_whose_rule_fails_is_not_offered(spark, tmp_path):
    data = read(spark, tmp_path, items={"eligible": "paid > 0"})
    assert data.catalogue.eligible.tolist() == [True, False, True]
    assert data.rejected_counts == {"items: SQL fails on a cell": 1}
    assert read(spark, tmp_path, items={"where": "paid > 0"}).catalogue.ids.to_pylist() == ["x", "z"]
