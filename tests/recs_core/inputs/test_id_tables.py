import pytest
from pyspark.sql.types import LongType

from recs_core import InputError
from recs_core.config.sources import Source
from recs_core.inputs.id_tables import id_column_name, with_ids
from recs_core.inputs.sources import open_table
from recs_core.inputs.table import Table
from recs_core.spark.session import reading_options


def users_in(spark, tmp_path, text):
    (tmp_path / "asked.csv").write_text(text)
    with reading_options(spark, "UTC"):
        table = open_table(spark, "asked", Source(path=f"{tmp_path}/asked.csv"), None)
        return [row.user for row in with_ids(table, "user", "customer", LongType()).frame.collect()]


def test_text_ids_take_the_events_type(spark, tmp_path):
    assert users_in(spark, tmp_path, "customer,device\n7,tv\n,tv\n") == [7]


@pytest.mark.parametrize(
    ("row", "message"), [("guest,tv", "has the user 'guest'"), ("7,tv,extra", "malformed row")]
)
def test_a_row_that_cannot_be_used_is_named(spark, tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        users_in(spark, tmp_path, f"customer,device\n{row}\n")


def test_a_missing_id_column_is_named_with_its_other_name(spark):
    with pytest.raises(InputError, match=r"\[exclude\] needs a column 'customer' or 'user'"):
        id_column_name(Table("exclude", spark.range(1)), ["customer", "user"])
