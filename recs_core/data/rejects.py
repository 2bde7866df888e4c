"""Why a row is unusable, and when such rows stop the run."""

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recs_core.columns import REASON, ROW, TABLE
from recs_core.data.table import Table
from recs_core.errors import InputError


@dataclass(frozen=True)
class Check:
    """A way in which a row can be unusable, and what to do about it."""

    reason: str
    fails: Column
    remedy: str
    fatal: bool = False  # The fault lies in a setting, so even a few such rows stop the run.


def row_checks(table: Table) -> list[Check]:
    options = f"{table.section}.options"
    return [
        Check("malformed row", table.malformed, f"Check the separator and the quoting in {options}."),
        Check("not UTF-8", table.garbled, f"Set {options}.encoding, such as 'windows-1252'.", fatal=True),
    ]


def decimal_check(table: Table, text: Column) -> Check:
    remedy = f"If that comma is a decimal mark, set {table.section}.decimal = ','. Otherwise remove it."
    return Check("comma in a number", text.rlike(r"^\s*[-+]?[\d.]*,\d+\s*$"), remedy, fatal=True)


def first_reason(checks: list[Check]) -> Column:
    return F.coalesce(*(F.when(check.fails, check.reason) for check in checks))


def rejected_rows(section: str, checked: DataFrame) -> DataFrame:
    return checked.where(F.col(REASON).isNotNull()).select(F.lit(section).alias(TABLE), REASON, ROW)


def enforce(
    checks: list[Check], counts: dict[str, int], usable: int, limit: float, rejected: DataFrame
) -> None:
    """Stop if a fatal check failed, or if the share of rejected rows is above the limit."""
    failed = [check for check in checks if check.reason in counts]
    unusable = sum(counts.values())
    share = unusable / max(unusable + usable, 1)
    fatal = [check for check in failed if check.fatal]
    if not failed or not (fatal or share > limit or not usable):
        return
    worst = max(fatal or failed, key=lambda check: counts[check.reason])
    example = rejected.where(F.col(REASON) == worst.reason).head(1)[0]
    allowance = "" if fatal else f", and events.max_rejected allows {limit:.1%}"
    reasons = "; ".join(f"{reason}: {count:,}" for reason, count in counts.items())
    raise InputError(
        f"{unusable:,} of {unusable + usable:,} rows in [{example[TABLE]}] are unusable{allowance} "
        f"({reasons}).\nFor example: {example[ROW][:300]}\n{worst.remedy}"
    )
