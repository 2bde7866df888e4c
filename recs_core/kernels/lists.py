"""Top-N lists as kernels fill them, and their way out to rows."""

import numpy as np
import pyarrow as pa

from recs_core.columns import RANK
from recs_core.kernels.arrow import take_or_null


def blank_lists(count: int, top_n: int) -> np.ndarray:
    """A row of item indices per list, best first. Places that stay at −1 were not filled."""
    return np.full((count, top_n), -1, np.int32)


def list_rows(
    names: tuple[str, str],
    owners: pa.Array,
    lists: np.ndarray,
    catalogue: pa.Array,
    **cells: np.ndarray | pa.Array,
) -> pa.RecordBatch:
    """A row per filled place: owner, item, rank, and then `cells`, which have a value for every place."""
    owner, place = np.nonzero(lists >= 0)
    filled = owner * lists.shape[1] + place
    columns = {
        names[0]: owners.take(owner),
        names[1]: catalogue.take(lists[owner, place]),
        RANK: pa.array(place + 1, pa.int32()),
    }
    for name, values in cells.items():
        columns[name] = (values.ravel() if isinstance(values, np.ndarray) else values).take(filled)
    return pa.RecordBatch.from_pydict(columns)


def named(indices: np.ndarray, names: pa.Array) -> pa.Array:
    """Cells that hold indices, as what they stand for."""
    return take_or_null(names, indices.ravel())
