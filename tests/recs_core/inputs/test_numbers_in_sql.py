import pytest
from pyspark.sql import functions as F

from recs_core import InputError
from recs_core.config.sources import Source
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.sources import open_table
from recs_core.inputs.table import Table
from recs_core.spark.session import reading_options
from tests.support.frames import frame

ROWS = """id;paid;price;day;code
a;9;10;2024-01-09;007
b;20.5;100;2024-01-10;7
c;100;25;2023-12-31;7.0
d;0.5;0.50;2024-02-01;x
e;;3;2024-02-01;
"""


def kept(spark, tmp_path, rows=ROWS, **source):
    (tmp_path / "rows.csv").write_text(rows)
    with reading_options(spark, "UTC"):
        table = open_table(
            spark, "events", Source(path=f"{tmp_path}/rows.csv", options={"sep": ";"}, **source), None
        )
        return "".join(row.id for row in table.frame.collect())


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("paid < price", "ab"),
        ("trim(paid) >= (price)", "cd"),
        ("paid = price", "d"),
        ("paid * price > 100 AND paid / 2 < 11", "b"),
        ("-paid > -1 OR paid - price = 75", "cd"),
        ("0 < paid AND paid BETWEEN 0 AND 10", "ad"),
        ("price BETWEEN paid AND price", "abd"),
        ("paid IN (9, 100)", "ac"),
        ("coalesce(paid, 0) < 1", "de"),
        ("CASE paid WHEN 9 THEN price ELSE 0 END > 1", "a"),
        ("greatest(paid, price) = price", "abde"),
        ("price = max(price) OVER ()", "b"),
        ("row_number() OVER (ORDER BY price DESC) <= 2", "bc"),
        ("paid % 2 = 0.5", "bd"),
        ("day < max(day) OVER () AND day >= '2024'", "ab"),
        ("code = '007' OR code RLIKE '^\\\\d\\\\.'", "ac"),
        ("code = lead(code) OVER (ORDER BY id)", "b"),
        ("id = 'a' AND date_add(day, int(price - 9)) = '2024-01-10'", "a"),
    ],
)
def test_csv_columns_are_numbers_where_numbers_are_meant(spark, tmp_path, where, ids):
    assert "".join(sorted(kept(spark, tmp_path, where=where))) == ids


def test_text_beside_a_number_is_not_filtered_out_in_silence(spark, tmp_path):
    with pytest.raises(InputError, match=r"'about 9'.*try_cast"), as_input_errors("events"):
        kept(spark, tmp_path, ROWS.replace("a;9", "a;about 9"), where="paid < price")


def test_a_query_and_decimal_commas_follow_the_same_rule(spark, tmp_path):
    sql = "SELECT s.id FROM source s WHERE s.paid < 1000 * price ORDER BY paid DESC LIMIT 3;"
    assert kept(spark, tmp_path, ROWS.replace(".", ","), sql=sql, decimal=",") == "cba"


@pytest.mark.parametrize(
    ("decimal", "numbers", "others"),
    [
        (None, ["1,234,000", "1,234,000.0", "1 234 000", "1'234'000.00"], ["1,234", "1,23,000", "a 1,234.0"]),
        (",", ["1.234.000", "1.234.000,0", "1\N{NO-BREAK SPACE}234 000"], ["1.2345", "0.234", "1 23"]),
    ],
)
def test_marks_of_thousands_are_deleted_where_they_can_be_nothing_else(
    spark, tmp_path, decimal, numbers, others
):
    table = Table("events", frame(spark, text=numbers + others), Source(decimal=decimal))
    plain = [text for [text] in table.frame.select(table.as_plain_number(F.col("text"))).collect()]
    assert (set(map(float, plain[: len(numbers)])), plain[len(numbers) :]) == ({1_234_000}, others)

    rows = "id;paid\n" + "".join(f"a;{number}\n" for number in numbers)
    assert kept(spark, tmp_path, rows, where="paid = 1234000", decimal=decimal) == "a" * len(numbers)
