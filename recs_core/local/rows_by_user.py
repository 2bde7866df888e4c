"""A run's table that is looked up by user, and stays on disk.

Parquet cannot be mapped into memory, so the table is copied once to a temporary file in Arrow's format. The
file has no name, so the system deletes it once nothing maps it. The run itself may then be deleted too.
"""

import mmap
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array

from recs_core.columns import USER
from recs_core.local.ids import id_keys
from recs_core.local.run_folder import RunFolder


class RowsByUser:
    """The mapped rows, with a mapped index of each range of consecutive rows that have one user."""

    def __init__(self, run: RunFolder, table: str, exactly: bool) -> None:
        """Copy and index the run's table. `exactly` says whether other spellings of an id are other users."""
        self._exactly = exactly
        self._rows = _mapped(run.schema(table), run.batches(table))
        row_ranges = pa.table(self._row_ranges()).sort_by("hash").combine_chunks()
        index = _mapped(row_ranges.schema, row_ranges.to_batches())
        self._hashes, self._starts, self._lengths = (column.to_numpy() for column in index.columns)
        self._no_rows = self._rows.schema.empty_table()  # Making it takes longer than a search.

    def batches(self) -> Iterator[pa.Table]:
        """Yield all rows, a few thousand at a time."""
        return (pa.Table.from_batches([batch]) for batch in self._rows.to_batches())

    def find(self, user: pa.Array) -> pa.Table:
        """Return the rows of the one user in this array, which are none for an unknown user."""
        key = id_keys(user, self._exactly)
        [user_hash] = _hashes_of(key)
        first = np.searchsorted(self._hashes, user_hash, "left")
        stop = np.searchsorted(self._hashes, user_hash, "right")
        row_ranges = [self._rows.slice(self._starts[n], self._lengths[n]) for n in range(first, stop)]
        # Two ids may share a hash, and no one may get another user's rows.
        own = [
            rows for rows in row_ranges if id_keys(rows[USER][:1].combine_chunks(), self._exactly).equals(key)
        ]
        return pa.concat_tables(own) if own else self._no_rows

    def _row_ranges(self) -> dict[str, np.ndarray]:
        """Find the hash of each range's user, its first row and its length."""
        hashes = [np.zeros(0, np.uint64)]
        lengths = [np.zeros(0, np.int64)]
        for users in self._rows[USER].chunks:
            runs = pc.run_end_encode(users)
            hashes.append(_hashes_of(id_keys(runs.values, self._exactly)))
            lengths.append(np.diff(runs.run_ends, prepend=0))
        all_lengths = np.concatenate(lengths)
        return {
            "hash": np.concatenate(hashes),
            "start": all_lengths.cumsum() - all_lengths,
            "length": all_lengths,
        }


def _hashes_of(keys: pa.Array) -> np.ndarray:
    return hash_array(keys.to_numpy(zero_copy_only=False), categorize=False)


def _mapped(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> pa.Table:
    """Write rows to a temporary file, and return a table whose arrays are views of that file."""
    with tempfile.TemporaryFile() as file:
        with pa.ipc.new_file(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        file.flush()
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return pa.ipc.open_file(pa.py_buffer(memory)).read_all()
