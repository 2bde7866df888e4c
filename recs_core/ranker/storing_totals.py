"""The ranker's sums over users as a Parquet table, and back. Only an update reads them."""

import numpy as np
import pyarrow as pa

from recs_core.numerics.arrow import as_lists, as_matrix, as_vector
from recs_core.ranker.kernels.signal_set import SignalSet
from recs_core.ranker.storing import USER_RANKER, read_matrix
from recs_core.ranker.totals import RankerTotals
from recs_core.storage.entries import Entry

_TOTALS = "model/ranker_totals"


def totals_tables(totals: RankerTotals) -> dict[str, pa.Table]:
    """Return the table that an update needs besides `ranker_tables`, which has the totals' two graphs."""
    columns = {
        "sums": as_lists(totals.sums),
        "extremes": as_lists(totals.extremes),
        "degree": totals.degrees,
        "user_share": np.full(len(totals.degrees), totals.user_share, float),
    }
    return {_TOTALS: pa.table(columns)}


def load_totals(entry: Entry) -> RankerTotals:
    """Read the sums over users that a run's feature tables were made from."""
    table = entry.read(_TOTALS)
    return RankerTotals(
        sums=as_matrix(table["sums"]),
        extremes=as_matrix(table["extremes"]),
        follows=read_matrix(entry, "follows"),
        near=read_matrix(entry, "near"),
        degrees=as_vector(table["degree"]),
        user_share=table["user_share"][0].as_py(),
        signal_set=SignalSet.of(entry.read(f"{USER_RANKER}_items").column_names),
    )
