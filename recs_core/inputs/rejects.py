"""The checks that make a row unusable, and the decision whether such rows stop the job."""

from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recs_core.columns import BRIEF_ROW, REASON, ROW, TABLE
from recs_core.errors import Advice, InputError, Remedy
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.table import MALFORMED_REASON, Table
from recs_core.spark.gateway import SPARK_ERRORS

SAMPLED_ROWS = 1000  # How many of a table's first rows the settings are tried on.
_MAX_MINOR_SHARE = 0.5
_MAX_EXAMPLE_LENGTH = 300


@dataclass(frozen=True)
class Check:
    """One way in which a row can be unusable, and what the user can do about it."""

    reason: str  # As the table of rejected rows shows it.
    fails: Column  # True in the rows that fail.
    advice: Advice | Callable[[], Advice]  # A function may run Spark jobs: it is called only for a message.
    is_fatal: bool = False  # The cause is a setting, so a single failing row stops the job.
    is_minor: bool = False  # Little is lost, so failing rows stop the job only if they are most of the table.
    drops_only_a_cell: bool = False  # The row is listed as rejected, and is still used without that value.

    def compute_advice(self) -> Advice:
        """Return what to tell the user about failing rows. Advice given as a function may run Spark jobs."""
        return self.advice if isinstance(self.advice, Advice) else self.advice()


def cell_check(reason: str, fails: Column, advice: str) -> Check:
    """Return a check of one cell. A row in which `fails` is true is listed as rejected, and used without it.

    The check is minor: it stops the job only if most of the table fails.
    """
    return Check(reason, fails, Advice(advice), is_minor=True, drops_only_a_cell=True)


def decimal_comma_check(table: Table, text: Column) -> Check:
    """Return the check that refuses a number such as "1,5", whose comma could also group thousands.

    The check is fatal: a single such row stops the job, since a setting has to say which is meant.
    """
    remedy = Remedy(f"{table.section}.decimal", ",")
    advice = Advice(f"If that comma is a decimal mark, set {remedy}. Otherwise remove it.", [remedy])
    return Check("comma in a number", text.rlike(r"^\s*[-+]?[\d.]*,\d+\s*$"), advice, is_fatal=True)


def first_reason(checks: list[Check]) -> Column:
    """Return the reason of the first check that a row fails, or null if it passes all."""
    reasons = [F.when(check.fails, check.reason) for check in checks]
    return F.coalesce(*reasons, F.lit(None).cast("string"))


def row_text_columns(table: Table) -> list[Column]:
    """Return the columns that hold each row as text, to show it in case it is rejected.

    `ROW` is the whole row. A table that is not CSV or JSON also gets `BRIEF_ROW`, with only the columns that
    the settings use, for when its files disagree on the type of another column.
    """
    columns = [table.as_json().alias(ROW)]
    if not table.is_text:
        columns.append(table.as_json(table.used_names).alias(BRIEF_ROW))
    return columns


def rejected_rows(section: str, checked: DataFrame) -> DataFrame:
    """Return the rows of `checked` that have a `REASON`, as a run's table of rejected rows has them.

    Each row is shown whole (`ROW`), unless a column that the settings do not use cannot be read, as when
    files disagree on its type. `BRIEF_ROW`, which has only the used columns, is then shown.
    """
    rows = checked.where(F.col(REASON).isNotNull())
    text_column = ROW
    if BRIEF_ROW in rows.columns:
        try:
            rows.agg(F.max(F.length(ROW))).collect()  # Reads every column.
        except SPARK_ERRORS:
            text_column = BRIEF_ROW
    return rows.select(F.lit(section).alias(TABLE), REASON, F.col(text_column).alias(ROW))


def check_first_rows(table: Table, checks: list[Check]) -> None:
    """Report each fatal check that one of the first rows of a CSV or JSON table fails.

    A check is fatal if its cause is a bad setting, which is thus found before a pass over the whole table.
    The checks are tested separately, so a row that fails two shows both bad settings.
    """
    fatal_checks = [check for check in checks if check.is_fatal]
    if not fatal_checks or not table.is_text:
        return

    def fails(check: Check) -> Column:
        # A malformed row's cells mean nothing, so it fails only the check that made it malformed.
        return F.when(table.malformed, F.col(MALFORMED_REASON) == check.reason).otherwise(check.fails)

    with as_input_errors(table.section):
        rows = table.frame.select(table.as_json(), *map(fails, fatal_checks)).head(SAMPLED_ROWS)
    for index, check in enumerate(fatal_checks):
        examples = [text for text, *failures in rows if failures[index]]
        if examples and examples[0]:
            error = unusable_row_error(table.section, check, examples[0])
            table.report_error(check.reason, str(error), error.remedies)


def unusable_row_error(section: str, check: Check, row_text: str) -> InputError:
    """Return the error for a row of a section's table that fails a check, with the row and the advice."""
    advice = check.compute_advice()
    message = f"[{section}] has an unusable row ({check.reason}): {_as_one_line(row_text)}\n{advice}"
    return InputError(message, advice.remedies)


def enforce(
    checks: list[Check],
    counts: dict[str, int],
    row_count: int,
    max_rejected: float,
    section: str,
    checked: DataFrame,
) -> None:
    """Raise an `InputError` if a fatal check failed, too large a share of rows failed, or no row is left.

    A fatal check shows a bad setting, so one row is enough. A minor check loses little, and counts toward the
    allowed share, `max_rejected`, only if most rows fail it.

    `counts` has the number of failing rows by reason, out of `row_count` rows. `checked` has those rows with
    their `REASON`, and is read only for the message's example.
    """
    failed = [check for check in checks if check.reason in counts]
    serious = [
        check for check in failed if not check.is_minor or counts[check.reason] > _MAX_MINOR_SHARE * row_count
    ]
    if not serious:
        return

    def rows_failing(some_checks: list[Check]) -> int:
        reasons = {check.reason for check in some_checks}  # Checks may share a reason.
        return sum(counts[reason] for reason in reasons)

    fatal = [check for check in failed if check.is_fatal]
    too_many_fail = rows_failing(serious) > max_rejected * row_count
    no_row_is_left = rows_failing([check for check in failed if not check.drops_only_a_cell]) == row_count
    if not (fatal or too_many_fail or no_row_is_left):
        return

    worst = max(fatal or serious, key=lambda check: counts[check.reason])
    [example] = rejected_rows(section, checked.where(F.col(REASON) == worst.reason)).head(1)
    allowance = "" if fatal else f", and events.max_rejected allows {max_rejected:.1%}"
    breakdown = "; ".join(f"{reason}: {count:,}" for reason, count in counts.items())
    advice = worst.compute_advice()
    raise InputError(
        f"{sum(counts.values()):,} of {row_count:,} rows in [{section}] are unusable{allowance} "
        f"({breakdown}).\nFor example: {_as_one_line(example[ROW])}\n{advice}",
        advice.remedies,
    )


def _as_one_line(row_text: str) -> str:
    """Return the start of a row's text for an error message, with a visible mark for each line break."""
    return row_text[:_MAX_EXAMPLE_LENGTH].replace("\r", "").replace("\n", "⏎")
