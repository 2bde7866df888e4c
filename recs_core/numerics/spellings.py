"""Ids that differ only in leading zeros, case or spaces, as when a spreadsheet has saved one of the tables.

Such ids are *spellings* of one *key*: 00107 and 107 have the key "107", and "AB 1" and "ab1" have "ab1".
Only text has spellings. `spark/spellings.py` computes the same key in Spark.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.numerics.arrow import indices_of, sorted_unique

SPACES = (" ", "\t", "\N{NO-BREAK SPACE}")


class Spellings(NamedTuple):
    """Two spellings of one key, for a message."""

    first: str
    second: str


class MergedIds(NamedTuple):
    """The ids of the events and of a users or items table, with one spelling for each key."""

    ids: pa.Array  # Sorted.
    is_respelled: bool  # Whether any key had several spellings.
    twice_in_table: Spellings | None  # A key that the table lists in two spellings.
    twice_in_events: Spellings | None  # A key that the events write in two ways, and the table lacks.


def is_text(ids: pa.Array | pa.ChunkedArray) -> bool:
    return pa.types.is_string(ids.type) or pa.types.is_large_string(ids.type)


def spelling_keys(ids: pa.Array) -> pa.Array:
    """Return text ids in lower case, without spaces or leading zeros."""
    for space in SPACES:
        ids = pc.replace_substring(ids, space, "")
    return pc.utf8_ltrim(pc.utf8_lower(ids), "0")


def match_ids(ids: pa.Array | pa.ChunkedArray, known: pa.Array, exactly: bool = False) -> np.ndarray:
    """Return the index in `known` of each id, or else of another spelling of it, or else −1.

    With `exactly`, other spellings are other ids.
    """
    indices = indices_of(ids, known)
    if exactly or not is_text(ids):
        return indices
    is_unmatched = (indices < 0) & np.array(pc.is_valid(ids))
    if is_unmatched.any():
        indices[is_unmatched] = indices_of(spelling_keys(ids.filter(is_unmatched)), spelling_keys(known))
    return indices


def merge_ids(in_events: pa.Array, in_table: pa.Array, exactly: bool = False) -> MergedIds:
    """Unite the distinct ids of the events and of their table, and keep one spelling of each key.

    That is the longest, since programs drop zeros and never add them. Of equally long spellings, one that
    both have is kept, and else that of the events. Spaces around an id do not count toward its length.
    """
    ids = sorted_unique(pa.concat_arrays([in_events, in_table]))
    as_written = MergedIds(ids, is_respelled=False, twice_in_table=None, twice_in_events=None)
    if exactly or not is_text(ids):
        return as_written
    keys = spelling_keys(ids)
    if len(pc.unique(keys)) == len(ids):
        return as_written

    is_in_events = indices_of(ids, in_events) >= 0
    is_in_table = indices_of(ids, in_table) >= 0
    is_padded = np.array(pc.not_equal(pc.utf8_trim_whitespace(ids), ids))
    lengths = np.array(pc.utf8_length(ids))
    best_first = np.lexsort([~is_in_table, ~is_in_events, -lengths, is_padded])  # The last key sorts first.
    sorted_keys = keys.take(best_first)
    first_of_each_key = indices_of(pc.unique(sorted_keys), sorted_keys)
    has_listed_key = indices_of(keys, keys.filter(is_in_table)) >= 0
    return MergedIds(
        ids=ids.take(best_first[first_of_each_key]).sort(),
        is_respelled=True,
        twice_in_table=two_spellings(ids.filter(is_in_table)),
        twice_in_events=two_spellings(ids.filter(~has_listed_key)),
    )


def two_spellings(distinct_ids: pa.Array) -> Spellings | None:
    """Find two of these text ids that share a key, if there are any."""
    keys = spelling_keys(distinct_ids)
    first_with_key = indices_of(keys, keys)
    repeats = np.flatnonzero(first_with_key != np.arange(len(keys)))
    if len(repeats) == 0:
        return None
    second = repeats[0]
    return Spellings(distinct_ids[first_with_key[second]].as_py(), distinct_ids[second].as_py())
