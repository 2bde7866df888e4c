"""The command line that every job shares, and its exit statuses."""

import argparse
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from pyspark.sql import SparkSession

from recs_core.app.exit_status import exit_status
from recs_core.app.job import run_period
from recs_core.app.outcome import recording_outcome
from recs_core.app.repairs import export_again, roll_back
from recs_core.config.loading import apply_overrides, read_toml, validate_settings, without_invalid_keys
from recs_core.config.periods import Period, requested_period, requested_periods
from recs_core.config.reference import as_help
from recs_core.config.settings import Settings
from recs_core.console import log, printable
from recs_core.dataset.opening import open_inputs
from recs_core.errors import EmptyPeriod, ErrorCollector, InputError
from recs_core.history.commands import drop_delivery, list_deliveries, restore_delivery
from recs_core.model import Model
from recs_core.sample import writing as sample
from recs_core.spark.session import reading_options, start_spark

Job = Callable[[SparkSession, Settings, Period | None], object]

_EPILOGUE = """\
Without --config, the job runs on a small generated shop and writes under out/.

recs-init FILE... writes a config for your files. It looks like this:

  [events]
  path = "logs/*.csv"        # CSV, JSON Lines or Parquet; or table = "db.events"
  user = "customer_id"
  item = "product_id"
  time = "ordered_at"

  [items]                    # optional, and [users] likewise
  path = "products.csv"
  id = "product_id"
  label = "title"
  categorical = ["brand"]    # also: multi, numeric, text, vector

  [output]
  path = "out"               # any Hadoop URI
  top_n = 20

Exit status: 0 on success, 2 for a bad setting or bad input, 1 for anything else.

The settings, which docs/settings.md also lists:
"""


class _WarningsMarked(logging.Formatter):
    """A formatter that prints the bare message, and says if it is a warning."""

    def format(self, record: logging.LogRecord) -> str:
        return "Warning: " * (record.levelno >= logging.WARNING) + super().format(record)


def run_model(model: type[Model], arguments: Sequence[str] | None = None) -> None:
    """Run a model's job from the command line."""
    purpose = (
        f"Publish {model.title}'s recommendations, similar items and fallback list for a period, as Parquet."
    )
    run_job(f"{model.name}-period", purpose, partial(run_period, model), arguments, model)


def run_job(
    name: str,
    description: str,
    job: Job,
    arguments: Sequence[str] | None = None,
    model: type[Model] | None = None,
) -> None:
    """Run a job from the command line. That of a `model` also takes a range of periods, and repairs."""
    flags = _parser(name, description, model is not None).parse_args(arguments)
    console = logging.StreamHandler(sys.stdout)
    console.setFormatter(_WarningsMarked())
    log.addHandler(console)
    log.setLevel(logging.INFO)
    with exit_statuses(name), ExitStack() as at_the_end:
        at_the_end.callback(log.removeHandler, console)
        at_the_end.enter_context(recording_outcome(flags.outcome, partial(_session, name, flags)))
        settings = _checked(name, _tree(flags.config, flags.set), flags.period)
        periods = (
            requested_periods(flags.period, settings) if model else [requested_period(flags.period, settings)]
        )
        spark = start_spark(name, settings.uses_catalog)
        if model and _repaired(model, spark, settings, flags):
            return
        sample.write_if_wanted(spark, settings)
        with reading_options(spark, settings.period.timezone):
            _each_period(spark, job, settings, periods)


@contextmanager
def exit_statuses(name: str) -> Iterator[None]:
    """End with a short message, and with status 2 for bad input or 1 for an outage."""
    try:
        yield
    except Exception as error:
        if not (found := exit_status(error)):
            raise
        print(printable(f"{name}: {found[1]}"), file=sys.stderr)
        raise SystemExit(found[0]) from None


def _session(name: str, flags: argparse.Namespace) -> SparkSession:
    """Start Spark as the settings want it, or plainly if they have a fault that is yet to be reported."""
    try:
        uses_catalog = validate_settings(_tree(flags.config, flags.set)).uses_catalog
    except InputError:
        uses_catalog = False
    return start_spark(name, uses_catalog)


def _repaired(model: type[Model], spark: SparkSession, settings: Settings, flags: argparse.Namespace) -> bool:
    """Do what the flags ask for in place of a run, and say whether they do."""
    if flags.rollback is not None:
        roll_back(model.name, spark, settings, flags.rollback or None)
    elif flags.deliver:
        export_again(model.name, spark, settings)
    elif flags.list_deliveries:
        list_deliveries(spark, settings)
    elif flags.drop_delivery is not None:
        drop_delivery(spark, settings, flags.drop_delivery)
    elif flags.restore_delivery is not None:
        restore_delivery(spark, settings, flags.restore_delivery)
    else:
        return False
    return True


def _each_period(spark: SparkSession, job: Job, settings: Settings, periods: list[Period | None]) -> None:
    if len(periods) > settings.output.keep_runs:
        log.info(
            f"Only the last {settings.output.keep_runs} runs will stay. Raise output.keep_runs to keep more."
        )
    skipped = 0
    for period in periods:
        try:
            job(spark, settings, period)
        except EmptyPeriod as error:
            if (skipped := skipped + 1) == len(periods):
                raise
            log.warning(f"Skipped. {error}")


def _parser(name: str, description: str, publishes_lists: bool) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        name,
        description=description,
        epilog=_EPILOGUE + as_help(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--config", metavar="FILE", help="the settings, in TOML")
    parser.add_argument(
        "--period",
        metavar="P",
        help="a label (2011-11, 2011-W45, 2011-11-07) or a date inside the period (default: the latest)"
        + "; FIRST..LAST backfills a range" * publishes_lists,
    )
    if publishes_lists:
        repairs = parser.add_mutually_exclusive_group()
        repairs.add_argument(
            "--rollback",
            metavar="RUN",
            nargs="?",
            const="",
            help="only point latest.json back to this run (default: the one before the latest)",
        )
        repairs.add_argument("--deliver", action="store_true", help="only send the latest run to [deliver]")
        repairs.add_argument("--list-deliveries", action="store_true", help="only list those in the history")
        repairs.add_argument("--drop-delivery", metavar="NAME", help="only take this one out of the history")
        repairs.add_argument("--restore-delivery", metavar="NAME", help="only put this dropped one back")
    parser.add_argument("--outcome", metavar="URI", help="a JSON file in which to say how the job ended")
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        nargs="+",
        action="extend",
        default=[],
        help="override a setting, such as output.top_n=10; the value is TOML, or else plain text",
    )
    return parser


def _tree(config: str | None, overrides: list[str]) -> dict[str, Any]:
    given = apply_overrides(read_toml(config) if config else {}, overrides)
    if config or sample.names_another_log(given):
        return given
    return apply_overrides(sample.config(sample.output_of(given)), overrides)


def _checked(name: str, tree: dict[str, Any], period: str | None) -> Settings:
    """Check the settings. If some are refused, also report what the tables say of the others."""
    with ErrorCollector() as errors:
        with errors.collecting():
            return validate_settings(tree)
        if (rest := without_invalid_keys(tree)) and rest.events.is_named and not sample.is_read_by(rest):
            open_inputs(start_spark(name, rest.uses_catalog), rest, requested_periods(period, rest)[0])
    raise AssertionError("The block raises its faults.")
