"""FIRE for a program: fit or load it, and ask for its tables."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from fire_spark import stored
from fire_spark.fitting import Fitted, build
from fire_spark.kernels.similarity import SideFilter
from fire_spark.serving import Serving
from recs_core.columns import USER
from recs_core.config import as_settings
from recs_core.console import Steps
from recs_core.inputs.asked import spark_frame
from recs_core.inputs.dataset import load_dataset
from recs_core.inputs.frames import given_frames
from recs_core.model import Model
from recs_core.settings import Settings
from recs_core.stores import saved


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
    return _model(build(data, settings, steps), data.release)


def load(spark: SparkSession, path: str | Path) -> "FireModel":
    """From a folder that `save` wrote, or from a job's, such as out/fire, if it set `output.save_model`."""
    return _model(stored.restored(saved.open_saved(spark, path, "fire")), lambda: None)


@dataclass(frozen=True, repr=False)
class FireModel(Model[Serving]):
    """A FIRE from `fit` or `load`. Its tables are lazy, as DataFrames are."""

    _user_side: SideFilter

    def recommendations(self, users: DataFrame | None = None) -> DataFrame:
        """user, item, rank, score, source, because: a list for every user, or for those in `users`."""
        return (self._serving if users is None else self._serving.only(self._asked(users, USER))).lists()

    def save(self, path: str | Path) -> None:
        """Write the model to a new folder, at any Hadoop URI."""
        serving = self._serving
        manifest = saved.description("fire", serving.scope, saved.with_saving(serving.settings))
        saved.save(serving.scope.spark, path, stored.model_tables(serving, self._user_side), manifest)


def _model(fitted: Fitted, release_input: Callable[[], None]) -> FireModel:
    """A program may ask many times, so the first answer leaves the blocks ready."""
    serving = replace(fitted.serving, blocks=fitted.serving.blocks.pin("users to serve"))
    return FireModel(serving, release_input, fitted.user_side)
