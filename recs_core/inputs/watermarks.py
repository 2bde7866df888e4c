"""Watermarks, by which a run tells the history's new events from those that an earlier run has used.

A run may build on an earlier one only if all of that run's events are still there, unchanged. Rather than
track each way in which events leave, such as expiry or a correction, it compares a hash of them.
"""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recs_core.columns import APPENDED, ITEM, TIME, USER


class Watermark(NamedTuple):
    """The events that one run has used."""

    appended: int  # The id of the latest input batch that brought one of them.
    latest: int  # The time of the latest.
    fingerprint: str  # A hash of them all, in any order.

    def is_new(self) -> Column:
        """Say whether a stored event lies beyond the watermark: it arrived later, or is from a later time."""
        return (F.col(APPENDED) > self.appended) | (F.col(TIME) > self.latest)


class Growth(NamedTuple):
    """A log beside an earlier run's watermark."""

    new_rows: int
    has_earlier_events: bool  # Whether the other rows are exactly the earlier run's events.


def watermark_aggregates(usable: DataFrame, earlier: Watermark | None) -> list[Column]:
    """Return the aggregates of a history's `usable` events from which `watermark_of` and `growth_of` read."""
    row_hash = F.hash(*(name for name in usable.columns if name != APPENDED))
    is_earlier = ~earlier.is_new() if earlier else F.lit(False)
    return [
        F.max(APPENDED).alias(APPENDED),
        F.sum(row_hash).alias("hash_sum"),
        F.count_if(is_earlier).alias("earlier_rows"),
        F.sum(F.when(is_earlier, row_hash)).alias("earlier_hash_sum"),
    ]


def watermark_of(usable: DataFrame, totals: pa.Table) -> Watermark:
    """Return a log's watermark. `totals` has its groups' "rows", "latest" and `watermark_aggregates`."""
    return Watermark(
        appended=pc.max(totals[APPENDED]).as_py(),
        latest=pc.max(totals["latest"]).as_py(),
        fingerprint=_fingerprint(usable, totals["rows"], totals["hash_sum"]),
    )


def growth_of(usable: DataFrame, totals: pa.Table, earlier: Watermark) -> Growth:
    """Compare a log with the `earlier` watermark, from the same `totals` as `watermark_of`."""
    fingerprint = _fingerprint(usable, totals["earlier_rows"], totals["earlier_hash_sum"])
    return Growth(
        new_rows=pc.sum(totals["rows"]).as_py() - pc.sum(totals["earlier_rows"]).as_py(),
        has_earlier_events=fingerprint == earlier.fingerprint,
    )


def _fingerprint(usable: DataFrame, row_counts: pa.ChunkedArray, hash_sums: pa.ChunkedArray) -> str:
    """Combine the groups' counts and hashes. The ids' types count too, since a run's tables have those."""
    id_types = [usable.schema[role].dataType.simpleString() for role in (USER, ITEM)]
    return ":".join([*id_types, str(pc.sum(row_counts)), str(pc.sum(hash_sums))])
