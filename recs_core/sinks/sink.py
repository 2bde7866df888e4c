"""The interface of a sink, and the export of a run to all sinks. `registry.py` lists them."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from pyspark.sql import SparkSession

from recs_core.config.secrets import masked
from recs_core.config.settings import Settings
from recs_core.console import StepTimer
from recs_core.errors import ExportError, InputError
from recs_core.sinks.changes import Changes
from recs_core.spark.backend import Backend
from recs_core.storage.entries import Entry
from recs_core.storage.layout import NAMED_LISTS_PREFIX
from recs_core.storage.location import Location

# A traceback's line that names an exception, such as "psycopg.OperationalError: ..." or "ValueError: ...".
_EXCEPTION_LINE = re.compile(r"[a-z_.]+\.[A-Z]\w+: |\w+Error: ")
_MAX_CAUSE_LENGTH = 500


@dataclass(frozen=True)
class Sink(ABC):
    """A place where a shop reads one model's latest run."""

    spark: SparkSession
    settings: Settings
    model_name: str

    setting: ClassVar[str]  # The key in the config that turns the sink on, such as "deliver.redis".

    @abstractmethod
    def check(self) -> None:
        """Raise an `InputError` if an export could not work. A job calls this before the fit."""

    @abstractmethod
    def export(self, run: Entry, changes: Changes) -> str:
        """Make the sink show this run, and say for the console what it was sent.

        A sink that copies rows can ask `changes` for the few that it lacks. Exporting a run a second time
        must be harmless.
        """

    @property
    def prefix(self) -> str:
        """The start of the name of every table or key that this job makes in the sink."""
        return self.settings.value(f"{self.setting}.prefix").replace("{model}", self.model_name)

    @property
    def named_list_tables(self) -> list[str]:
        """The table of each `[lists.NAME]` in the settings."""
        return [NAMED_LISTS_PREFIX + name for name in self.settings.lists]

    @property
    def output_folder(self) -> Location:
        """The folder `output.path`, which has a subfolder with the runs of each model."""
        return Location.of(self.spark, self.settings.output.path, "output.path")

    @property
    def owner_mark(self) -> str:
        """The text that marks what this job makes in the sink. Nothing without that mark is replaced."""
        model_folder = self.output_folder / self.model_name
        return f"Delivered by fire-spark from {masked(model_folder.uri)}"

    def require_owner_mark(self, name: str, mark: str | None) -> None:
        """Refuse to replace the existing table or key `name`, unless the `mark` found on it is this job's.

        A mark is a text that names the output folder of the job that made the table or key, and None if there
        is no such text. It keeps an export from overwriting a shop's own data, or another job's.
        """
        if mark == self.owner_mark:
            return
        is_another_jobs = mark is not None and "fire-spark" in mark
        problem = f"is another job's ({mark})" if is_another_jobs else "was not made by fire-spark"
        raise InputError(
            f"[{self.setting}]: {name} exists, and {problem}. Give this job a prefix of its own, in which "
            "{model} stands for the model's name, or remove what is there."
        )

    def describe_error(self, error: BaseException) -> str:
        """Return the cause of an error as one sentence, with secrets masked."""
        lines = [line for line in str(error).splitlines() if line.strip()]
        exception_lines = [line for line in lines if _EXCEPTION_LINE.match(line)]
        if exception_lines:  # A worker's error comes with its traceback, whose last exception is the cause.
            cause = exception_lines[-1]
        elif lines:
            cause = lines[0]
        else:
            cause = type(error).__name__
        return masked(cause.strip().rstrip("."))[:_MAX_CAUSE_LENGTH] + "."


def export(sinks: list[Sink], run: Entry, previous: Entry | None = None) -> None:
    """Export a run to every sink, even after one has failed. Then raise one error with all the failures.

    `previous` is the run that the table `changed` was measured against, if there is one.
    """
    failures = []
    with Backend(run.folder.spark) as backend:
        changes = Changes(run, previous, backend)
        for sink in sinks:
            try:
                with StepTimer(sink.spark).step(sink.setting) as step:
                    step.summary = sink.export(run, changes)
            except Exception as error:
                failures.append(f"{sink.setting}: {sink.describe_error(error)}")
    if failures:
        opening = f"The run {run.folder} is published, and has not reached every destination."
        raise ExportError("\n".join([opening, *failures, "To try again with no new fit, add --deliver."]))
