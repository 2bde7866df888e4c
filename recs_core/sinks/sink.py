"""What a destination does. `registry.py` lists them all."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from pyspark.sql import SparkSession

from recs_core.columns import ITEM, MARKET, USER
from recs_core.config.secrets import masked
from recs_core.config.settings import Settings
from recs_core.console import StepTimer
from recs_core.errors import ExportError, InputError
from recs_core.storage.entries import Entry
from recs_core.storage.location import Location

# The tables that are delivered, each with the column by which a shop looks a list up.
KEYS = {
    "recommendations": USER,
    "similar_items": ITEM,
    "fallback": MARKET,
    "bought_together": ITEM,
    "audiences": ITEM,
}


@dataclass(frozen=True)
class Sink(ABC):
    """A destination of one model's runs."""

    spark: SparkSession
    settings: Settings
    model_name: str

    key: ClassVar[str]  # The setting that asks for it.

    @abstractmethod
    def check(self) -> None:
        """Raise an `InputError` if it cannot work."""

    @abstractmethod
    def deliver(self, run: Entry) -> None:
        """Make the destination show this run. Doing so a second time must be harmless."""

    @property
    def prefix(self) -> str:
        return self.settings.value(f"{self.key}.prefix").replace("{model}", self.model_name)

    @property
    def owner(self) -> str:
        """The mark on all that we make there. Nothing without it is replaced."""
        home = Location.of(self.spark, self.settings.output.path, "output.path") / self.model_name
        return f"Delivered by fire-spark from {masked(home.uri)}"

    def require_ours(self, name: str, mark: str | None) -> None:
        if mark != self.owner:
            whose = (
                f"is another job's ({mark})"
                if mark and "fire-spark" in mark
                else "was not made by fire-spark"
            )
            raise InputError(
                f"[{self.key}]: {name} exists, and {whose}. Give this job a prefix of its own, in which "
                "{model} stands for the model's name, or remove what is there."
            )

    def cause_of(self, error: BaseException) -> str:
        """Put a failure on one line. A worker's comes with its traceback, whose last error is the cause."""
        lines = [line for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
        raised = [line for line in lines if re.match(r"[a-z_.]+\.[A-Z]\w+: |\w+Error: ", line)]
        return masked((raised[-1] if raised else lines[0]).strip().rstrip("."))[:500] + "."


def export(sinks: list[Sink], run: Entry) -> None:
    """Try every destination, whichever fail."""
    failures = []
    for sink in sinks:
        try:
            with StepTimer(sink.spark).step(sink.key):
                sink.deliver(run)
        except Exception as error:
            failures.append(f"{sink.key}: {sink.cause_of(error)}")
    if failures:
        opening = f"The run {run.folder} is published, and has not reached every destination."
        raise ExportError("\n".join([opening, *failures, "To try again with no new fit, add --deliver."]))


def tables_of(run: Entry) -> list[str]:
    return [name for name in KEYS if name in run.manifest["rows"]]
