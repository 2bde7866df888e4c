"""DFM for a program: fit or load it, and ask for its tables."""

from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from dfm_spark import stored
from dfm_spark.fitting import train
from dfm_spark.requests import check_settings, read_requests, warn_of_unused_contexts
from dfm_spark.serving import Serving, serving_of
from recs_core.columns import USER
from recs_core.config import as_settings
from recs_core.console import Steps
from recs_core.errors import InputError
from recs_core.inputs.asked import spark_frame
from recs_core.inputs.dataset import load_dataset
from recs_core.inputs.frames import given_frames
from recs_core.inputs.table import Table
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


class DfmModel(Model[Serving]):
    """A DFM from `fit` or `load`. Its tables are lazy, as DataFrames are."""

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
        return serving.lists(read_requests(table, serving.scope, serving.settings))

    def codes(self) -> DataFrame:
        """field, value, weight, code: every feature that training met."""
        return stored.codes_table(self._serving.trained)

    def save(self, path: str | Path) -> None:
        """Write the model to a new folder, at any Hadoop URI."""
        trained, settings = self._serving.trained, saved.with_saving(self._serving.settings)
        tables, manifest = stored.model_tables(trained, settings), stored.summary(trained, settings)
        saved.save(trained.scope.spark, path, tables, manifest)

    def _asked(self, frame: DataFrame, *roles: str) -> DataFrame:
        asked = super()._asked(frame, *roles)
        warn_of_unused_contexts(frame, self._serving.trained.space)
        return asked
