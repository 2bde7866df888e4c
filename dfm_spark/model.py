"""DFM for a program: fit or load it, and ask for its tables."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from dfm_spark import stored
from dfm_spark.fitting import train
from dfm_spark.requests import check_settings, read_requests, warn_of_unused_contexts
from dfm_spark.serving import Serving, serving_of
from recs_core.columns import BASKET, ITEM, USER
from recs_core.config import as_settings
from recs_core.console import Steps
from recs_core.errors import InputError
from recs_core.inputs.asked import spark_frame
from recs_core.inputs.dataset import load_dataset
from recs_core.inputs.frames import given_frames
from recs_core.inputs.table import Table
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
) -> "DfmModel":
    """Fit DFM on the events up to the end of `period`, by default that of the latest event."""
    settings, steps = as_settings(settings), Steps(spark_frame("events", events).sparkSession)
    check_settings(settings)
    data = load_dataset(given_frames(events, users, items, exclude, settings, period), settings, steps)
    return DfmModel(serving_of(train(data, settings, steps), settings), data.release)


def load(spark: SparkSession, path: str | Path) -> "DfmModel":
    """From a folder that `save` wrote, or from a job's, such as out/dfm, if it set `output.save_model`."""
    found = saved.open_saved(spark, path, "dfm")
    return DfmModel(serving_of(stored.restored(found), found.settings), lambda: None)


@dataclass(frozen=True, repr=False)
class DfmModel:
    """A DFM from `fit` or `load`. Its tables are lazy, as DataFrames are."""

    _serving: Serving
    _release_input: Callable[[], None]

    @property
    def period(self) -> str:
        return self._serving.trained.scope.period.label

    def recommendations(
        self, users: DataFrame | None = None, *, requests: DataFrame | None = None
    ) -> DataFrame:
        """user, item, rank, score, code_score: a list for every user, or for those in `users`.

        Lists are for the context `dfm.context`. Or `requests` has a user and a column per context: its users
        then get a list per row, and a column `context` tells the lists apart.
        """
        serving = self._serving
        if requests is None:
            return serving.lists() if users is None else serving.lists_for(self._asked(users, USER))
        if users is not None or not serving.settings.events.context:
            raise InputError("requests needs events.context, and cannot be combined with users.")
        table = Table("requests", spark_frame("requests", requests))
        return serving.lists(read_requests(table, serving.trained.scope, serving.settings))

    def basket_recommendations(self, baskets: DataFrame) -> DataFrame:
        """The same for each `basket` of `item`s, as for a new user who has just chosen those."""
        return self._serving.of_baskets(baskets).lists().withColumnRenamed(USER, BASKET)

    def score(self, pairs: DataFrame) -> DataFrame:
        """user, item, score, for each distinct pair, allowed or not, in the context `dfm.context`."""
        return self._serving.scores(self._asked(pairs, USER, ITEM))

    def similar_items(self) -> DataFrame:
        """item, similar_item, rank, score: the nearest in code, from 1 for the same code to −1."""
        return self._serving.similar_items()

    def fallback(self) -> DataFrame:
        """item, rank, score, and perhaps market: the list for a visitor nobody knows."""
        return as_frame(self._serving.trained.scope, self._serving.fallback())

    def codes(self) -> DataFrame:
        """field, value, weight, code: every feature that training met."""
        return stored.codes_table(self._serving.trained)

    def save(self, path: str | Path) -> None:
        """Write the model to a new folder, at any Hadoop URI."""
        trained, settings = self._serving.trained, saved.with_saving(self._serving.settings)
        tables, manifest = stored.model_tables(trained, settings), stored.summary(trained, settings)
        saved.save(trained.scope.spark, path, tables, manifest)

    def unpersist(self) -> None:
        """Free what the model keeps on the executors."""
        self._serving.trained.members.release()
        self._release_input()

    def _asked(self, frame: DataFrame, *roles: str) -> DataFrame:
        asked = self._serving.trained.scope.asked(frame, *roles)
        warn_of_unused_contexts(frame, self._serving.trained.space)
        return asked
