"""What every job's command does: read the flags and the settings, start Spark, run, and exit."""

import argparse
import logging
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from pyspark.sql import SparkSession

from recs_core.app.exit_status import OTHER_FAILURE, Failure, expected_failure
from recs_core.app.flags import flag_parser
from recs_core.app.job import run_period
from recs_core.app.outcome import recording_outcome
from recs_core.app.repairs import export_again, roll_back
from recs_core.config.loading import apply_overrides, read_toml, validate_settings, without_invalid_keys
from recs_core.config.periods import Period, requested_period, requested_periods
from recs_core.config.secrets import Redactor
from recs_core.config.settings import Settings
from recs_core.console import log, printable
from recs_core.dataset.opening import open_inputs
from recs_core.errors import EmptyPeriod, ErrorCollector, InputError
from recs_core.history.commands import drop_input_batch, list_input_batches, restore_input_batch
from recs_core.model import Model
from recs_core.sample import writing as sample
from recs_core.spark.session import reading_options, start_spark

# It takes the session, the settings and the period or None. A model's job also takes `refit`.
Job = Callable[..., object]


def run_model(model_class: type[Model], arguments: Sequence[str] | None = None) -> None:
    """Run a model's job from the command line."""
    description = (
        f"Publish {model_class.title}'s recommendations, similar items and fallback list for a period, "
        "as Parquet."
    )
    job = partial(run_period, model_class)
    run_job(f"{model_class.name}-period", description, job, arguments, model_class.name)


def run_job(
    command: str,
    description: str,
    job: Job,
    arguments: Sequence[str] | None = None,
    model_name: str | None = None,
) -> None:
    """Run a job from the command line: check the settings, start Spark, and call `job` for each period.

    `model_name` is given only for a model's job. That job also takes a range of periods, and the flags for
    repairs, such as --rollback, which act on published runs or the history in place of making a run.
    """
    flags = flag_parser(command, description, is_model_job=model_name is not None).parse_args(arguments)
    redactor = Redactor()
    with (
        exiting_on_expected_failure(command, redactor),
        _logging_to_console(redactor),
        recording_outcome(
            flags.outcome, partial(_start_spark_before_checks, command, flags), redactor
        ) as results,
    ):
        config = _unchecked_config(flags)
        redactor.learn(config)
        settings = _checked_settings(command, config, flags.period)
        if model_name:
            periods = requested_periods(flags.period, settings)
        else:
            periods = [requested_period(flags.period, settings)]
        spark = start_spark(command, settings.uses_catalog)
        if model_name and _repair_if_asked(model_name, spark, settings, flags):
            return
        if model_name and flags.refit:
            job = partial(job, refit=True)
        sample.write_if_needed(spark, settings)  # Generates the sample shop, if the settings read it.
        with reading_options(spark, settings.period.timezone):
            job_results = _run_each_period(job, spark, settings, periods)
        if model_name:  # A model's job returns its count of new events.
            results.new_events = sum(job_results)


@contextmanager
def exiting_on_expected_failure(command: str, redactor: Redactor) -> Iterator[None]:
    """If the block meets bad input or an outage, exit with its status and a message, and no traceback.

    Any other error keeps its traceback. The `redactor` takes the config's secrets out of both.
    """
    try:
        yield
    except Exception as error:
        failure = expected_failure(error)
        if failure is None:
            if not redactor:
                raise
            failure = Failure(OTHER_FAILURE, traceback.format_exc())
        print(printable(redactor.redact(f"{command}: {failure.message}")), file=sys.stderr)
        raise SystemExit(failure.exit_status) from None


class _ConsoleFormatter(logging.Formatter):
    """Prints the bare message without secrets, and says if it is a warning."""

    def __init__(self, redactor: Redactor) -> None:
        super().__init__()
        self._redactor = redactor

    def format(self, record: logging.LogRecord) -> str:
        """Return the record's message, with "Warning: " before a warning or an error."""
        message = self._redactor.redact(super().format(record))
        return f"Warning: {message}" if record.levelno >= logging.WARNING else message


@contextmanager
def _logging_to_console(redactor: Redactor) -> Iterator[None]:
    """Print our log's messages, from INFO up, to standard output inside the `with`."""
    console = logging.StreamHandler(sys.stdout)
    console.setFormatter(_ConsoleFormatter(redactor))
    log.addHandler(console)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(console)


def _unchecked_config(flags: argparse.Namespace) -> dict[str, Any]:
    """Return the config of --config and --set as a dict of sections, which is not validated yet.

    Without --config, and if --set names no event log, --set is applied to the generated shop's config.
    """
    config = apply_overrides(read_toml(flags.config) if flags.config else {}, flags.set)
    if flags.config or sample.names_another_log(config):
        return config
    return apply_overrides(sample.config(sample.output_path_in(config)), flags.set)


def _checked_settings(command: str, config: dict[str, Any], period_text: str | None) -> Settings:
    """Validate the settings. If some keys are invalid, also check the others against the input tables.

    That way, one start reports both a misspelt key and a missing column.
    """
    with ErrorCollector() as errors:
        with errors.collecting():  # An `InputError` in this block is kept, and the code after the block runs.
            return validate_settings(config)
        valid_part = without_invalid_keys(config)
        # The tables can be tried if the valid keys name an event log, other than the generated shop's.
        if valid_part and valid_part.events.is_named and not sample.is_read_by(valid_part):
            spark = start_spark(command, valid_part.uses_catalog)
            first_period, *_ = requested_periods(period_text, valid_part)
            open_inputs(spark, valid_part, first_period)
    raise AssertionError("The collector raises the errors that it holds.")


def _start_spark_before_checks(command: str, flags: argparse.Namespace) -> SparkSession:
    """Start Spark for writing --outcome, before the settings are checked.

    The session must know at its start whether the settings use catalog tables. An error in the settings is
    ignored here: it is raised again later, when --outcome can record it.
    """
    try:
        uses_catalog = validate_settings(_unchecked_config(flags)).uses_catalog
    except InputError:
        uses_catalog = False
    return start_spark(command, uses_catalog)


def _repair_if_asked(
    model_name: str, spark: SparkSession, settings: Settings, flags: argparse.Namespace
) -> bool:
    """Carry out the flag that asks for something else than a run, and say whether there was one."""
    if flags.rollback is not None:
        # A bare --rollback is "", which means the run before the latest.
        roll_back(model_name, spark, settings, flags.rollback or None)
    elif flags.deliver:
        export_again(model_name, spark, settings)
    elif flags.list_deliveries:
        list_input_batches(spark, settings)
    elif flags.drop_delivery is not None:
        drop_input_batch(spark, settings, flags.drop_delivery)
    elif flags.restore_delivery is not None:
        restore_input_batch(spark, settings, flags.restore_delivery)
    else:
        return False
    return True


def _run_each_period(
    job: Job, spark: SparkSession, settings: Settings, periods: list[Period | None]
) -> list[Any]:
    """Run the job for each period in turn, and return its results.

    A period without events is skipped, unless all are empty. A period of None stands for the job's default
    period.
    """
    keep_runs = settings.output.keep_runs
    if len(periods) > keep_runs:
        log.info(f"Only the last {keep_runs} runs will stay. Raise output.keep_runs to keep more.")
    results = []
    empty_count = 0
    for period in periods:
        try:
            results.append(job(spark, settings, period))
        except EmptyPeriod as error:
            empty_count += 1
            if empty_count == len(periods):
                raise
            log.warning(f"Skipped. {error}")
    return results
