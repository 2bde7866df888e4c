"""Which stored rows count. Each is an event, or a version of one, with the delivery that brought it.

A delivery is known by the time at which it was `appended`. What it shares with an earlier one is not stored
as events again. But if it repeats only a part of that one, it may be its correction, so those rows are kept
aside, and stand in if the earlier one is dropped. One that repeats all of another repeats its faults too.

    delivery 1: a b      events: a₁ b₁ c₂ d₃      without delivery 1: a₂ c₂ d₃
    delivery 2: a c      repeated: a₂
    delivery 3: a b c d
"""

from collections.abc import Collection
from functools import reduce

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from recs_core.columns import APPENDED, DELIVERED, ID, TIME
from recs_core.inputs.event_log import latest_versions
from recs_core.inputs.forgetting import ForgottenUsers

_HOLDERS = "holders"


def current(rows: DataFrame) -> DataFrame:
    return latest_versions(rows, DELIVERED, APPENDED) if ID in rows.columns else rows


def lacking(arrived: DataFrame, stored: DataFrame, first: int, final_horizon: int) -> DataFrame:
    """Keep the arrived rows that are new, or that correct an event. None is from before `first`."""
    if ID not in arrived.columns:
        recent = stored.where(F.col(TIME) >= max(first, final_horizon))
        return _matched(arrived.where(F.col(TIME) >= final_horizon), recent, "left_anti")
    both = arrived.alias("new").join(current(stored).alias("old"), _same([ID]), "left")
    is_new = F.col(f"old.{ID}").isNull() & (F.col(f"new.{TIME}") >= final_horizon)
    corrects = ~_same(_content(arrived)) & (F.col(f"new.{DELIVERED}") >= F.col(f"old.{DELIVERED}"))
    return both.where(is_new | corrects).select("new.*")


def may_overlap(stored: DataFrame, first: int) -> bool:
    """Say whether an arrived event may be stored already. Without ids, it would have the same time."""
    return ID in stored.columns or not stored.where(F.col(TIME) >= first).isEmpty()


def repeated(arrived: DataFrame, stored: DataFrame, first: int) -> DataFrame | None:
    """Keep the arrived rows that only partly repeated deliveries hold. None is from before `first`."""
    recent, older = stored.where(F.col(TIME) >= first), stored.where(F.col(TIME) < first)
    left_out = _matched(recent, arrived, "left_anti").select(APPENDED).union(older.select(APPENDED))
    if not (in_part := [row[0] for row in left_out.distinct().collect()]):
        return None
    return _matched(arrived, recent.where(~F.col(APPENDED).isin(in_part)), "left_anti")


def without_deliveries(events: DataFrame, repeats: DataFrame | None, dropped: Collection[int]) -> DataFrame:
    if not dropped:
        return events
    is_dropped = F.col(APPENDED).isin(*dropped)
    if repeats is None:
        return events.where(~is_dropped)
    stand_ins = _matched(repeats.where(~is_dropped), events.where(is_dropped), "left_semi", _identity(events))
    return events.where(~is_dropped).unionByName(stand_ins)


def unexpired(rows: DataFrame, final_horizon: int) -> DataFrame:
    """Keep an event's versions together, since dropping a delivery brings back the one before."""
    if ID not in rows.columns:
        return rows.where(F.col(TIME) >= final_horizon)
    timed = rows.withColumn("last", F.max(TIME).over(Window.partitionBy(ID)))
    return timed.where(F.col("last") >= final_horizon).drop("last")


def remembered(rows: DataFrame, live: DataFrame, forgotten: ForgottenUsers) -> DataFrame:
    """Remove the forgotten users' rows. Where one is a correction, its original would otherwise come back."""
    if forgotten and ID in rows.columns:
        rows = _matched(rows, forgotten.rows_in(current(live)), "left_anti", [ID])
    return forgotten.remove_from(rows)


def folded(repeats: DataFrame) -> DataFrame:
    """Make one row of an event's repeats, so that overlapping deliveries do not multiply the store."""
    holder = F.struct(*(name for name in (APPENDED, DELIVERED) if name in repeats.columns))
    return repeats.groupBy(*_content(repeats)).agg(F.collect_set(holder).alias(_HOLDERS))


def holders_of_folded() -> Column:
    return F.col(f"{_HOLDERS}.{APPENDED}")


def unfolded(rows: DataFrame) -> DataFrame:
    return rows.select("*", F.inline(_HOLDERS)).drop(_HOLDERS)


def _content(rows: DataFrame) -> list[str]:
    return [name for name in rows.columns if name not in (DELIVERED, APPENDED)]


def _identity(rows: DataFrame) -> list[str]:
    return [ID] if ID in rows.columns else _content(rows)


def _same(columns: list[str]) -> Column:
    return reduce(Column.__and__, [F.col(f"new.{x}").eqNullSafe(F.col(f"old.{x}")) for x in columns])


def _matched(rows: DataFrame, others: DataFrame, join: str, on: list[str] | None = None) -> DataFrame:
    return rows.alias("new").join(others.alias("old"), _same(on or _content(rows)), join)
