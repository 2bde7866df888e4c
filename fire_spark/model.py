"""FIRE for a program: fit or load it, and ask for its tables."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from fire_spark import stored
from fire_spark.fitting import Fitted, build
from recs_core.columns import BASKET, ITEM, USER
from recs_core.config import as_settings
from recs_core.console import Steps
from recs_core.inputs.asked import spark_frame
from recs_core.inputs.dataset import load_dataset
from recs_core.inputs.frames import given_frames
from recs_core.settings import Settings
from recs_core.stores import saved
from recs_core.tables import as_frame


def fit(
    events: DataFrame,
    settings: Settings | dict[str, Any] | None = None,
    *,
    users: DataFrame | None = None,
    items: DataFrame | None = None,
    exclude: DataFrame | None = None,
    period: str | None = None,
) -> "FireModel":
    """Fit FIRE on the events up to the end of `period`, by default that of the latest event."""
    settings, steps = as_settings(settings), Steps(spark_frame("events", events).sparkSession)
    data = load_dataset(given_frames(events, users, items, exclude, settings, period), settings, steps)
    return FireModel(_pinned(build(data, settings, steps)), data.release)


def load(spark: SparkSession, path: str | Path) -> "FireModel":
    """From a folder that `save` wrote, or from a job's, such as out/fire, if it set `output.save_model`."""
    return FireModel(_pinned(stored.restored(saved.open_saved(spark, path, "fire"))), lambda: None)


@dataclass(frozen=True, repr=False)
class FireModel:
    """A FIRE from `fit` or `load`. Its tables are lazy, as DataFrames are."""

    _fitted: Fitted
    _release_input: Callable[[], None]

    @property
    def period(self) -> str:
        return self._fitted.serving.scope.period.label

    def recommendations(self, users: DataFrame | None = None) -> DataFrame:
        """user, item, rank, score, source, because: a list for every user, or for those in `users`."""
        serving = self._fitted.serving
        return (serving if users is None else serving.only(serving.scope.asked(users, USER))).lists()

    def basket_recommendations(self, baskets: DataFrame) -> DataFrame:
        """The same for each `basket` of `item`s, as for a new user who has just chosen those."""
        return self._fitted.serving.of_baskets(baskets).lists().withColumnRenamed(USER, BASKET)

    def score(self, pairs: DataFrame) -> DataFrame:
        """user, item, score, for each distinct pair, allowed or not."""
        serving = self._fitted.serving
        return serving.scores(serving.scope.asked(pairs, USER, ITEM))

    def similar_items(self) -> DataFrame:
        """item, similar_item, rank, score: the best scores, less the trend, of a user with only that item."""
        return self._fitted.serving.similar_items()

    def fallback(self) -> DataFrame:
        """item, rank, score, and perhaps market: the list for a visitor nobody knows."""
        return as_frame(self._fitted.serving.scope, self._fitted.serving.fallback())

    def save(self, path: str | Path) -> None:
        """Write the model to a new folder, at any Hadoop URI."""
        serving = self._fitted.serving
        manifest = saved.description("fire", serving.scope, saved.with_saving(serving.settings))
        saved.save(serving.scope.spark, path, stored.model_tables(self._fitted), manifest)

    def unpersist(self) -> None:
        """Free what the model keeps on the executors."""
        self._fitted.serving.blocks.release()
        self._release_input()


def _pinned(fitted: Fitted) -> Fitted:
    """A program may ask many times, so the first answer leaves the blocks ready."""
    return replace(
        fitted, serving=replace(fitted.serving, blocks=fitted.serving.blocks.pin("users to serve"))
    )
