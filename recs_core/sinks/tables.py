"""The tables of a run that sinks take."""

from recs_core.columns import ITEM, MARKET, USER
from recs_core.storage.entries import Entry

# The tables that are exported, each with the column by which a shop looks a list up.
LOOKUP_COLUMNS = {
    "recommendations": USER,
    "similar_items": ITEM,
    "fallback": MARKET,
    "bought_together": ITEM,
    "audiences": ITEM,
}


def tables_to_export(run: Entry) -> list[str]:
    """Return the names of the run's tables that sinks take."""
    # `LOOKUP_COLUMNS` has the tables of lists, such as "recommendations". "rows" has those of the run.
    return [table for table in LOOKUP_COLUMNS if table in run.manifest["rows"]]
