"""Why a row is unusable, and when such rows stop the run."""

from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recs_core.columns import BRIEF_ROW, REASON, ROW, TABLE
from recs_core.errors import InputError
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.table import FAULT, Table
from recs_core.spark.gateway import SPARK_ERRORS

SAMPLED_ROWS = 1000
_MOST_EXCUSED = 0.5


@dataclass(frozen=True)
class Check:
    """A way in which a row can be unusable, and what to do about it."""

    reason: str
    fails: Column
    remedy: str | Callable[[], str]  # A call may look at the rows, since it is made only on failure.
    fatal: bool = False  # The fault lies in a setting, so even a few such rows stop the run.
    is_excused: bool = False  # It costs little, so it stops the run only if most rows have it.
    costs_a_cell: bool = False  # The row is listed as rejected, and yet used without that value.

    @property
    def advice(self) -> str:
        return self.remedy if isinstance(self.remedy, str) else self.remedy()


def cell_check(reason: str, fails: Column, remedy: str) -> Check:
    return Check(reason, fails, remedy, is_excused=True, costs_a_cell=True)


def decimal_check(table: Table, text: Column) -> Check:
    remedy = f"If that comma is a decimal mark, set {table.section}.decimal = ','. Otherwise remove it."
    return Check("comma in a number", text.rlike(r"^\s*[-+]?[\d.]*,\d+\s*$"), remedy, fatal=True)


def first_reason(checks: list[Check]) -> Column:
    return F.coalesce(*(F.when(check.fails, check.reason) for check in checks), F.lit(None).cast("string"))


def as_rejected(table: Table) -> list[Column]:
    """Write each row whole, and also with only the columns that the settings use."""
    return [
        table.as_json().alias(ROW),
        *[table.as_json(table.used_names).alias(BRIEF_ROW)] * (not table.is_text),
    ]


def rejected_rows(section: str, checked: DataFrame) -> DataFrame:
    """Keep the rows with a reason. They are whole, unless an unused column cannot be read."""
    rows, row = checked.where(F.col(REASON).isNotNull()), ROW
    try:
        if BRIEF_ROW in rows.columns:
            rows.agg(F.max(F.length(ROW))).collect()
    except SPARK_ERRORS:
        row = BRIEF_ROW
    return rows.select(F.lit(section).alias(TABLE), REASON, F.col(row).alias(ROW))


def look_at_the_first_rows(table: Table, checks: list[Check]) -> None:
    """Note each fault of a setting that the first rows show, whatever other faults they have."""
    if not (fatal := [check for check in checks if check.fatal and table.is_text]):
        return
    with as_input_errors(table.section):
        tests = [F.when(table.malformed, F.col(FAULT) == x.reason).otherwise(x.fails) for x in fatal]
        rows = table.frame.select(table.as_json(), *tests).head(SAMPLED_ROWS)
    for number, check in enumerate(fatal, 1):
        if example := next((row[0] for row in rows if row[number]), None):
            table.report_error(check.reason, unusable(table.section, check, example))


def unusable(section: str, check: Check, row: str) -> str:
    return f"[{section}] has an unusable row ({check.reason}): {_shown(row)}\n{check.advice}"


def enforce(
    checks: list[Check], counts: dict[str, int], rows: int, limit: float, section: str, checked: DataFrame
) -> None:
    """Stop if a fatal check failed, or if too large a share of all the `rows` is rejected."""
    failed = [check for check in checks if check.reason in counts]
    fatal = [check for check in failed if check.fatal]
    counted = {x.reason for x in failed if not x.is_excused or counts[x.reason] > _MOST_EXCUSED * rows}
    lost = sum(counts[reason] for reason in {x.reason for x in failed if not x.costs_a_cell})
    if not counted or not (fatal or sum(counts[reason] for reason in counted) > limit * rows or lost == rows):
        return
    worst = max(fatal or [x for x in failed if x.reason in counted], key=lambda check: counts[check.reason])
    example = rejected_rows(section, checked.where(F.col(REASON) == worst.reason)).head(1)[0]
    allowance = "" if fatal else f", and events.max_rejected allows {limit:.1%}"
    reasons = "; ".join(f"{reason}: {count:,}" for reason, count in counts.items())
    raise InputError(
        f"{sum(counts.values()):,} of {rows:,} rows in [{section}] are unusable{allowance} "
        f"({reasons}).\nFor example: {_shown(example[ROW])}\n{worst.advice}"
    )


def _shown(row: str) -> str:
    return row[:300].replace("\r", "").replace("\n", "⏎")
