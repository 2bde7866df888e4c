import pytest

from recs_core.config.sources import Source
from recs_core.inputs.csv_layout import find_layout

ROWS = "user,item,paid\na,x,1\nb,y,2\n"
WANTED = {"user", "item", "paid"}


def layout_of(text, wanted=WANTED, options=None, **source):
    return find_layout(text.encode(), Source(**source), options or {}, wanted, ",")


@pytest.mark.parametrize("wanted", [WANTED, set()], ids=["by names", "by shape"])
@pytest.mark.parametrize("separator", [",", ";", "\t", "|", "::"])
@pytest.mark.parametrize(
    ("title", "title_rows"),
    [("", 0), ("\ufeff\n", 0), ("Sales\n\n", 1), ("Sales,,\n,,\nMarch,,\n", 2), ("item\n", 1)],
)
def test_the_separator_and_the_header_are_found(wanted, separator, title, title_rows):
    layout = layout_of((title + ROWS).replace(",", separator), wanted)
    assert (layout.separator, layout.title_rows) == (separator, title_rows)
    assert (layout.top_rows[-1], layout.header_looks_like_data) == (("user", "item", "paid"), False)


def test_a_single_column_is_not_split_at_a_character_of_its_ids():
    layout = layout_of("user\nauth0|1\nauth0|2\nauth0|3\n")
    assert (layout.separator, layout.top_rows) == (",", (("user",),))


def test_the_settings_hold():
    assert layout_of(ROWS, options={"sep": ";"}).separator == ";"
    assert layout_of("Sales\n" + ROWS, title_rows=2).title_rows == 2
    assert layout_of("# Sales\n" + ROWS, options={"comment": "#"}).title_rows == 0
    headerless = layout_of("a;x,y,z,z\nb;y,x,z,z\n", columns=["user", "item"])
    assert (headerless.separator, headerless.top_rows) == (";", ())


@pytest.mark.parametrize(
    ("paid", "marks"),
    [("1,5", {","}), ("1.234,50", {","}), ("1,234", set()), ("1.234", set()), ("2.5", {"."})],
)
def test_only_a_clear_decimal_mark_in_a_used_column_counts(paid, marks):
    assert layout_of(f"user;item;paid;other\na;x;{paid};0,5\n").decimal_marks == marks


def test_a_file_of_blank_lines_has_no_layout():
    assert layout_of("\n,,\n") is None
