"""A catalogue that is too large for one result of Spark's, and one that is past the limit."""

import pytest

from recs_core import InputError, limits
from tests.support.frames import dataset, events_of


@pytest.fixture
def sections(tmp_path):
    (tmp_path / "events.csv").write_text("user,item\n1,b\n1,c\n2,a\n2,\n3,c\n")
    (tmp_path / "items.csv").write_text("item,name,land\nd,Dates,UK\nb,Bread,\na,,FR\n")
    (tmp_path / "users.csv").write_text("user,land\n1,FR\n2,UK\n")
    return {
        "events": {"path": str(tmp_path / "events.csv"), "max_rejected": 0.5},
        "items": {"path": str(tmp_path / "items.csv"), "label": "name", "market": "land"},
        "users": {"path": str(tmp_path / "users.csv"), "market": "land"},
    }


@pytest.mark.slow
def test_a_catalogue_that_comes_in_pieces_is_the_same(spark, sections, monkeypatch):
    def contents(data):
        items = data.catalogue
        return events_of(data), items.ids, items.labels, items.markets.tolist(), data.rejected_counts

    whole = contents(dataset(spark, **sections))
    monkeypatch.setattr("recs_core.spark.blocks.RESULT_BYTES", 100)
    assert contents(dataset(spark, **sections)) == whole
    assert whole[2].to_pylist() == [None, "Bread", None, "Dates"]


def test_too_many_items_are_refused_before_they_are_collected(spark, sections, monkeypatch):
    monkeypatch.setattr(limits, "ITEMS", limits.ITEMS._replace(most=2))
    monkeypatch.setattr("recs_core.inputs.events.to_table", None)
    with pytest.raises(InputError, match="The log has 3 items, and the limit is 2"):
        dataset(spark, events=sections["events"])
