"""The command `recs-init`: look at some files, and write a config for a person to check."""

import argparse
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from recs_core.app.cli import exiting_on_expected_failure
from recs_core.columns import ITEM, TIME
from recs_core.config.loading import validate_settings
from recs_core.config.periods import DAY, to_datetime
from recs_core.config.secrets import Redactor
from recs_core.console import StepTimer, log
from recs_core.dataset.opening import open_inputs
from recs_core.errors import InputError, Remedy, errors_in
from recs_core.pipeline.ingest import ingest
from recs_core.spark.backend import Backend
from recs_core.spark.session import reading_options, start_spark
from recs_init.draft import Draft, unsure
from recs_init.file_roles import draft_config
from recs_init.folders import read_samples

_COMMAND = "recs-init"
_MAX_ATTEMPTS = 6
_DAYS_BY_PERIOD_LENGTH = {"month": 30, "week": 7}
_MIN_PERIODS = 4


def main(arguments: Sequence[str] | None = None) -> None:
    """Run `recs-init`. A config that a job would refuse is still written, and the command then fails."""
    parser = argparse.ArgumentParser(_COMMAND, description="Look at some files, and write a config to check.")
    parser.add_argument(
        "files", metavar="FILE", nargs="+", help="the log and any users and items, or their folder"
    )
    parser.add_argument("-o", "--output", metavar="CONFIG", type=Path, help="a new file (default: print it)")
    parser.add_argument("--encoding", help="of CSV and JSON files, such as windows-1252 (default: UTF-8)")
    flags = parser.parse_args(arguments)
    with exiting_on_expected_failure(_COMMAND, Redactor()):
        if flags.output and (flags.output.exists() or not flags.output.parent.is_dir()):
            raise InputError(f"Give --output a new file in a folder that exists, not {flags.output}.")
        print("Reading the files, and trying a config on them …", file=sys.stderr)
        text, is_readable = config_for(start_spark(_COMMAND), flags.files, flags.encoding)
        if flags.output:
            flags.output.write_text(text, encoding="utf-8")
            print(f"Wrote {flags.output}. Check it, and then run: fire-period --config {flags.output}")
        else:
            sys.stdout.write(text)
        if not is_readable:
            raise InputError("A job would refuse this config. Its first lines say why.")


def config_for(spark: SparkSession, paths: Sequence[str], encoding: str | None = None) -> tuple[str, bool]:
    """Return the text of a config for these files, and whether a job can read the files with that config."""
    distinct_paths = dict.fromkeys(paths)
    with reading_options(spark, "UTC"):
        samples = [sample for path in distinct_paths for sample in read_samples(spark, path, encoding)]
        draft = draft_config(samples)
        is_readable = _apply_remedies_until_readable(spark, draft)
    draft.set("output.path", "out")
    heading = (
        f"Written by {_COMMAND}. Check it, above all where it is unsure. docs/settings.md has every setting."
    )
    # The findings are the comments at the top of the file.
    draft.findings = [heading, "", *draft.findings]
    return draft.as_toml(), is_readable


def _apply_remedies_until_readable(spark: SparkSession, draft: Draft) -> bool:
    """Ingest the files with the drafted config. After an error, apply its best remedy, and try again.

    Returns whether an attempt succeeded. If none did, the last error is added to the draft's findings, which
    are the comments at the top of the file.
    """
    applied: list[Remedy] = []
    for attempt in range(1, _MAX_ATTEMPTS + 1):
        try:
            _ingest_and_record(spark, draft)
            return True
        except InputError as refusal:
            # Errors may share a remedy, which is then applied once.
            errors_by_remedy = {
                str(error.remedies[0]): error
                for error in errors_in(refusal)
                if error.remedies and error.remedies[0] not in applied
            }
            if not errors_by_remedy or attempt == _MAX_ATTEMPTS:
                draft.findings += ["", "TO MEND: a job refuses this config.", *str(refusal).splitlines()]
                break
            for error in errors_by_remedy.values():
                best_remedy = error.remedies[0]
                draft.apply(best_remedy, unsure(f"without this, a job says: {error}"))
                applied.append(best_remedy)
    return False


def _ingest_and_record(spark: SparkSession, draft: Draft) -> None:
    """Ingest the files with the drafted config, and raise an `InputError` if a job would refuse them.

    On success the counts and warnings join the draft's findings, which are the comments at the top of the
    file, and `period.length` is chosen from the log's span and pace.
    """
    settings = validate_settings(draft.tree)
    with _recorded_warnings() as warnings, Backend(spark) as backend:
        inputs = open_inputs(spark, settings, period=None)
        data = ingest(inputs, settings, backend, StepTimer(spark, logging.DEBUG))
        earliest, usual_item_age = _earliest_time_and_item_age(inputs.events.usable)
        row_counts = data.row_counts.as_json()

    summary = "With this config: {events:,} events, {users:,} users and {items:,} items".format(**data.counts)
    if settings.events.time:
        summary += f", from {to_datetime(earliest):%Y-%m-%d} to {to_datetime(data.latest):%Y-%m-%d}"
    draft.findings.append(f"{summary}.")

    reasons = [reason for reason in ("duplicates", "filtered", "rejected") if row_counts[reason] > 0]
    if reasons:
        left_out = ", ".join(f"{row_counts[reason]:,} {reason}" for reason in reasons)
        draft.findings.append(f"Of the events' rows, these are left out: {left_out}.")

    distinct_warnings = dict.fromkeys(record.getMessage() for record in warnings.buffer)
    draft.findings += [unsure(warning) for warning in distinct_warnings]

    if found_format := inputs.events.conventions.time_format:
        draft.set("events.time_format", found_format, "The one format that fits these times.")
    if settings.events.time:
        comment = unsure("it should be about how long a list is in use: day, week or month.")
        draft.set("period.length", _period_length(data.latest - earliest, usual_item_age), comment)


def _earliest_time_and_item_age(events: DataFrame) -> tuple[int, int]:
    """Return the first event's time, and the median time from an item's first event to each of its events."""
    item_age = F.col(TIME) - F.min(TIME).over(Window.partitionBy(ITEM))
    with_ages = events.withColumn("age", item_age)
    [(earliest, median_age)] = with_ages.agg(F.min(TIME), F.percentile_approx("age", 0.5)).collect()
    return earliest, median_age


def _period_length(log_span: int, usual_item_age: int) -> str:
    """Choose the longest `period.length` that gives four periods, and that most items' use outlasts."""
    for length, days in _DAYS_BY_PERIOD_LENGTH.items():
        if log_span >= _MIN_PERIODS * days * DAY and usual_item_age >= days * DAY / 2:
            return length
    return "day"


@contextmanager
def _recorded_warnings() -> Iterator[BufferingHandler]:
    """Yield a handler whose `buffer` gets the warnings that the block logs."""
    handler = BufferingHandler(capacity=100)
    handler.setLevel(logging.WARNING)
    log.addHandler(handler)
    try:
        yield handler
    finally:
        log.removeHandler(handler)
