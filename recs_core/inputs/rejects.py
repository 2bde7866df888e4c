"""The checks that make a row unusable, and the decision whether such rows stop the job."""

from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recs_core.columns import FILE, REASON, ROW, ROW_NUMBER, TABLE, USER
from recs_core.errors import Advice, InputError, Remedy
from recs_core.inputs.origins import place_in_source, with_file_and_row_number
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.table import MALFORMED_REASON, PLACE_IN_SOURCE, Table

SAMPLED_ROWS = 1000  # How many of a table's first rows the settings are tried on.
ROW_DETAILS = "row_details"
SQL_FAILS = "SQL fails"  # A reason for rejection.
_TEXT_FOR_MESSAGES = "text"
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
    comma, point = (Remedy(f"{table.section}.decimal", mark) for mark in ",.")
    advice = Advice(
        f"If that comma is a decimal mark, set {comma}. If it groups thousands, set {point}.", [comma]
    )
    return Check("comma in a number", text.rlike(r"^\s*[-+]?[\d.]*,\d+\s*$"), advice, is_fatal=True)


def sql_failure_advice(table: Table, culprit: str | None = None) -> Advice:
    """Advise on rows that SQL in the settings fails on. The `culprit` is that SQL, if it is known."""
    subject = f"The SQL {culprit!r}" if culprit else f"SQL in [{table.section}]"
    comma, point = (Remedy(f"{table.section}.decimal", mark) for mark in ",.")
    return Advice(
        f"{subject} fails on that row, as a cast of text, a division by zero or a condition that is neither "
        f"true nor false does. To get null there, write try_cast or try_divide. For a decimal comma, set "
        f"{comma}, and for a comma that groups thousands, {point}.",
        [comma],
    )


def failing_cell_advice(table: Table) -> Advice:
    """Advise on cells that the SQL picked from a table fails on, and name the SQL that fails most often."""
    failures = table.sql_failures or {}
    [counts] = table.frame.where(~table.malformed).select(*map(F.count_if, failures.values())).collect()
    _, culprit = max(zip(counts, failures, strict=True))
    return sql_failure_advice(table, culprit)


def first_reason(checks: list[Check]) -> Column:
    """Return the reason of the first check that a row fails, or null if it passes all."""
    reasons = [F.when(check.fails, check.reason) for check in checks]
    return F.coalesce(*reasons, F.lit(None).cast("string"))


def row_details(table: Table) -> Column:
    """Return the struct `ROW_DETAILS`, with what is shown of each row in case it is rejected.

    A malformed row's text may hold any column, so only a message shows it. The output has the row's place.
    """
    return F.struct(
        F.when(~table.malformed, table.used_cells).alias(ROW),
        table.row_text.alias(_TEXT_FOR_MESSAGES),
        place_in_source(table).alias(PLACE_IN_SOURCE),
    ).alias(ROW_DETAILS)


def rejected_rows(table: Table, checked: DataFrame, user_column: str | None) -> DataFrame:
    """Return the rows of `checked`, which come from `table`, that have a `REASON`, as a run publishes them.

    `user_column` has each row's user, by which the row is erased if that user is forgotten later.
    """
    user = F.col(user_column) if user_column else F.lit(None)
    rows = checked.where(F.col(REASON).isNotNull())
    rows = rows.select(REASON, user.cast("string").alias(USER), f"{ROW_DETAILS}.*")
    has_counted_rows = table.is_text and PLACE_IN_SOURCE in table.source_rows.columns
    rows = with_file_and_row_number(rows, table.source_rows if has_counted_rows else None)
    return rows.select(F.lit(table.section).alias(TABLE), REASON, ROW, FILE, ROW_NUMBER, USER)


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
        rows = table.frame.select(table.row_text, *map(fails, fatal_checks)).head(SAMPLED_ROWS)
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
    worst_rows = checked.where(F.col(REASON) == worst.reason)
    [[example]] = worst_rows.select(F.col(ROW_DETAILS)[_TEXT_FOR_MESSAGES]).head(1)
    allowance = "" if fatal else f", and events.max_rejected allows {max_rejected:.1%}"
    breakdown = "; ".join(f"{reason}: {count:,}" for reason, count in counts.items())
    advice = worst.compute_advice()
    raise InputError(
        f"{sum(counts.values()):,} of {row_count:,} rows in [{section}] are unusable{allowance} "
        f"({breakdown}).\nFor example: {_as_one_line(example)}\n{advice}",
        advice.remedies,
    )


def _as_one_line(row_text: str) -> str:
    """Return the start of a row's text for an error message, with a visible mark for each line break."""
    return row_text[:_MAX_EXAMPLE_LENGTH].replace("\r", "").replace("\n", "⏎")
