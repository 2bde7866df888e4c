"""The command `recs-init`: look at some files, and write a config for a person to check."""

import argparse
import logging
import sys
from collections.abc import Sequence
from logging.handlers import BufferingHandler
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from recs_core.app.cli import exit_statuses
from recs_core.columns import TIME
from recs_core.config.loading import validate_settings
from recs_core.config.periods import DAY, to_datetime
from recs_core.console import StepTimer, log
from recs_core.dataset.opening import open_inputs
from recs_core.errors import InputError, errors_in, remedies_in
from recs_core.pipeline.ingest import ingest
from recs_core.spark.backend import Backend
from recs_core.spark.session import reading_options, start_spark
from recs_init.draft import Draft, unsure
from recs_init.roles import drafted
from recs_init.samples import sample_of

_NAME, _MOST_TRIES = "recs-init", 6
_PERIODS = {"month": 120, "week": 28, "day": 0}  # The fewest days of log that each length suits.


def config_for(spark: SparkSession, paths: Sequence[str]) -> tuple[str, bool]:
    """Return the config's text, and whether a job can read the files with it."""
    with reading_options(spark, "UTC"):
        draft = drafted([sample_of(spark, path) for path in dict.fromkeys(paths)])
        is_readable = _made_readable(spark, draft)
    draft.set("output.path", "out")
    opening = (
        f"Written by {_NAME}. Check it, above all where it is unsure. docs/settings.md has every setting."
    )
    draft.findings[:0] = [opening, ""]
    return draft.as_toml(), is_readable


def _made_readable(spark: SparkSession, draft: Draft) -> bool:
    """Read the files as a job would, and do what its refusals advise."""
    tried: set[str] = set()
    for tries_left in reversed(range(_MOST_TRIES)):
        try:
            _note_what_is_read(spark, draft)
        except InputError as error:
            remedies = {
                x: fault for fault in errors_in(error) for x in remedies_in(fault)[:1] if x not in tried
            }
            if not (remedies and tries_left):
                draft.findings += ["", "TO MEND: a job refuses this config.", *str(error).splitlines()]
                break
            for remedy, fault in remedies.items():
                draft.apply(remedy, unsure(f"without this, a job says: {fault}"))
            tried |= remedies.keys()
        else:
            return True
    return False


def _note_what_is_read(spark: SparkSession, draft: Draft) -> None:
    settings, warnings = validate_settings(draft.tree), BufferingHandler(100)
    warnings.setLevel(logging.WARNING)
    log.addHandler(warnings)
    try:
        with Backend(spark) as backend:
            inputs = open_inputs(spark, settings, None)
            data = ingest(inputs, settings, backend, StepTimer(spark, logging.DEBUG))
            first, row_counts = inputs.events.usable.agg(F.min(TIME)).head(1)[0][0], data.row_counts.as_json()
    finally:
        log.removeHandler(warnings)
    span = f", from {to_datetime(first):%Y-%m-%d} to {to_datetime(data.latest):%Y-%m-%d}" * bool(
        settings.events.time
    )
    draft.findings.append(
        "With this config: {events:,} events, {users:,} users and {items:,} items".format(**data.counts)
        + f"{span}."
    )
    if lost := [
        f"{row_counts[fate]:,} {fate}" for fate in ("duplicates", "filtered", "rejected") if row_counts[fate]
    ]:
        draft.findings.append(f"Of the events' rows, these are left out: {', '.join(lost)}.")
    draft.findings += [unsure(message) for message in dict.fromkeys(x.getMessage() for x in warnings.buffer)]
    if settings.events.time:
        length = next(name for name, days in _PERIODS.items() if data.latest - first >= days * DAY)
        draft.set(
            "period.length",
            length,
            unsure("it should be about how long a list is in use: day, week or month."),
        )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(_NAME, description="Look at some files, and write a config to check.")
    parser.add_argument("files", metavar="FILE", nargs="+", help="the log, and any tables of users and items")
    parser.add_argument("-o", "--output", metavar="CONFIG", type=Path, help="a new file (default: print it)")
    flags = parser.parse_args(arguments)
    with exit_statuses(_NAME):
        if flags.output and (flags.output.exists() or not flags.output.parent.is_dir()):
            raise InputError(f"Give --output a new file in a folder that exists, not {flags.output}.")
        text, is_readable = config_for(start_spark(_NAME), flags.files)
        if flags.output:
            flags.output.write_text(text, encoding="utf-8")
            print(f"Wrote {flags.output}. Check it, and then run: fire-period --config {flags.output}")
        else:
            sys.stdout.write(text)
        if not is_readable:
            raise InputError("A job would refuse this config. Its first lines say why.")
