import pytest

from recs_core import InputError
from recs_core.config.sources import EventSettings, Source
from recs_core.inputs.csv_layout import find_layout
from recs_core.inputs.decimal_marks import find_decimal_mark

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


def decimal_mark_of(paid, separator=";"):
    text = f'user;item;paid;other\n1.234;x;"{paid}";"0,5"\n'.replace(";", separator)
    return find_decimal_mark([layout_of(text)], "events", EventSettings(weight="paid"))


@pytest.mark.parametrize(
    ("paid", "mark"),
    [("1,5", ","), ("1.234,50", ","), ("1,234", None), ("7", None), ("2.5", "."), ("1,299.00", ".")],
)
def test_only_a_clear_decimal_mark_in_a_used_column_counts(paid, mark):
    assert decimal_mark_of(paid) == mark


def test_a_point_that_may_group_thousands_is_refused_between_semicolons():
    with pytest.raises(InputError, match=r"1\.200.*events\.decimal = ','"):
        decimal_mark_of("1.200")
    assert decimal_mark_of("1.200", separator=",") is None


def test_a_file_of_blank_lines_has_no_layout():
    assert layout_of("\n,,\n") is None
