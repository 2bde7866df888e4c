"""What a destination does. A module in this package that defines a `Sink` is found without being listed."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import SparkSession

from recs_core.config import Config
from recs_core.exports import subclasses_in
from recs_core.store.entries import Entry


@dataclass(frozen=True)
class Sink(ABC):
    """A destination of one model's runs."""

    spark: SparkSession
    settings: Config
    model_name: str

    @abstractmethod
    def is_wanted(self) -> bool:
        """Say whether the settings ask for this destination. Raise an `InputError` if it cannot work."""

    @abstractmethod
    def deliver(self, run: Entry) -> None:
        """Make the destination show this run. Doing so a second time must be harmless."""


def sinks_of(spark: SparkSession, settings: Config, model_name: str) -> list[Callable[[Entry], None]]:
    """Check the destinations before any work, and return the call that delivers to each."""
    sinks = [kind(spark, settings, model_name) for kind in subclasses_in("recs_core.sinks", Sink)]
    return [sink.deliver for sink in sinks if sink.is_wanted()]
