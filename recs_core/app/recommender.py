"""The Python calls of docs/python.md, for every model."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar, Self

from pyspark.sql import DataFrame, SparkSession

from recs_core.columns import ITEM, USER
from recs_core.config.loading import validate_settings
from recs_core.config.periods import requested_period
from recs_core.config.settings import Settings
from recs_core.console import StepTimer, log
from recs_core.dataset.opening import given_inputs
from recs_core.errors import InputError
from recs_core.inputs.id_tables import require_dataframe
from recs_core.inputs.table import Table
from recs_core.model import Model
from recs_core.pipeline import recommend as lists
from recs_core.pipeline.fit import fit, fit_basket_ranker, fit_bought_together
from recs_core.pipeline.fitted import FittedModel
from recs_core.pipeline.ingest import check_events, ingest
from recs_core.pipeline.storing import load_model, save_model
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import to_frame
from recs_core.spark.runtimes import runtime_of, to_arrow
from recs_core.tables.audiences import DEFAULT_AUDIENCE_SIZE, audiences
from recs_core.tables.contexts import read_requests


class Recommender:
    """A model from `fit` or `load`. Its tables are lazy, as DataFrames are."""

    model_class: ClassVar[type[Model]]

    def __init__(self, fitted: FittedModel) -> None:
        """Wrap a fitted model. `_open` holds it until `close`, and is None afterwards."""
        # A program may ask many times, so the first answer leaves the users' state cached.
        self._open: FittedModel | None = fitted.with_users(fitted.model.users.cache("users to serve"))
        self._period = fitted.period.label

    @classmethod
    def fit(
        cls,
        events: DataFrame,
        settings: Settings | dict[str, Any] | None = None,
        *,
        users: DataFrame | None = None,
        items: DataFrame | None = None,
        exclude: DataFrame | None = None,
        period: str | None = None,
    ) -> Self:
        """Fit on the events up to the end of `period`, by default that of the latest event.

        `users` and `items` are the tables of features, and `exclude` has the pairs of user and item that are
        never recommended.
        """
        settings = validate_settings(settings or {})
        spark = require_dataframe("events", events).sparkSession
        runtime_of(spark).require_supported()
        cls.model_class.check(settings)
        inputs = given_inputs(events, users, items, exclude, settings, requested_period(period, settings))
        with ExitStack() as on_failure:
            backend = on_failure.enter_context(Backend(spark))
            data = ingest(
                inputs, settings, backend, StepTimer(spark), block_rows=cls.model_class.block_rows(settings)
            )
            fitted = fit(cls.model_class, data)
            fitted = fit_bought_together(fitted, data)
            fitted = fit_basket_ranker(fitted, data)
            on_failure.pop_all()  # The fit succeeded, so the model keeps the backend's caches and files.
        return cls(fitted)

    @classmethod
    def load(cls, spark: SparkSession, path: str | Path) -> Self:
        """Load from a folder that `save` wrote, or from a job's folder if the job set `output.save_model`."""
        runtime_of(spark).require_supported()
        with ExitStack() as on_failure:
            backend = on_failure.enter_context(Backend(spark))
            fitted = load_model(cls.model_class, backend, path)
            on_failure.pop_all()  # The load succeeded, so the model keeps the backend's caches and files.
        return cls(fitted)

    @property
    def period(self) -> str:
        """The label of the period that the model was fitted through."""
        return self._period

    def recommendations(
        self,
        users: DataFrame | None = None,
        *,
        requests: DataFrame | None = None,
        events: DataFrame | None = None,
    ) -> DataFrame:
        """Return user, item, rank, score and the model's own columns. By default, every user gets a list.

        `users` names the users to serve. `events` has any users' events, from which their lists are made with
        no new fit. `requests` has a user and a column per context, and gives a list for each row.
        """
        fitted = self._fitted
        if sum(table is not None for table in (users, requests, events)) > 1:
            raise InputError("Pass only one of users, requests and events.")
        if users is not None:
            return lists.recommend_for_ids(fitted, self._distinct_ids(users, USER))
        if events is not None:
            return lists.recommend(fitted, check_events(events, fitted.settings))
        if requests is not None:
            if not fitted.model.contexts:
                raise InputError("requests needs events.context and a model that uses it.")
            table = Table("requests", require_dataframe("requests", requests))
            return lists.recommend_in_contexts(fitted, read_requests(table, fitted.ids, fitted.settings))
        return lists.recommend(fitted)

    def basket_recommendations(self, baskets: DataFrame) -> DataFrame:
        """Return a list for each `basket` of `item`s. A column `position` or `time` gives their order."""
        return lists.recommend_for_baskets(self._fitted, baskets)

    def bought_together(self) -> DataFrame:
        """Return item, other_item, rank and score: for each item, those most often in its baskets."""
        table = self._fitted.bought_together
        if table is None:
            raise InputError(
                "bought_together needs events.basket, the column of orders, when the model is fitted."
            )
        return to_frame(self._fitted.backend, table)

    def audiences(self, items: DataFrame | None = None, size: int | None = None) -> DataFrame:
        """Return item, user, rank and score: the best `size` users for every item, or for these."""
        fitted = self._fitted
        if size is None:
            size = fitted.settings.output.audience_size or DEFAULT_AUDIENCE_SIZE
        validate_settings({"output": {"audience_size": size}})  # Called only to refuse a bad size.
        item_ids = None if items is None else to_arrow(self._distinct_ids(items, ITEM))[ITEM].combine_chunks()
        return audiences(fitted.model, fitted.scorer, fitted.ids, size, item_ids)

    def score(self, pairs: DataFrame) -> DataFrame:
        """Return user, item and score for each distinct pair, whether or not the rules allow it."""
        return lists.score_pairs(self._fitted, self._distinct_ids(pairs, USER, ITEM))

    def similar_items(self) -> DataFrame:
        """Return item, similar_item, rank and score."""
        return lists.similar_items(self._fitted)

    def fallback(self) -> DataFrame:
        """Return item, rank, score and perhaps market: the list for an unknown visitor."""
        return to_frame(self._fitted.backend, lists.fallback(self._fitted))

    def save(self, path: str | Path) -> None:
        """Write the model to a new folder, at any Hadoop URI."""
        save_model(self._fitted, path)

    def unpersist(self) -> None:
        """Free the model's cached blocks. The model and its tables still work, since Spark recomputes."""
        if self._open:
            self._open.backend.uncache()

    def close(self) -> None:
        """Free the model's cached blocks and its files. Neither the model nor its tables work afterwards."""
        if self._open:
            self._open.backend.release()
        self._open = None

    @property
    def _fitted(self) -> FittedModel:
        """The fitted model. After `close`, asking for it raises an `InputError`."""
        if self._open is None:
            raise InputError("This model has been closed. Fit or load it again.")
        return self._open

    def _distinct_ids(self, frame: DataFrame, *roles: str) -> DataFrame:
        """Return the frame's distinct users, items or pairs, under our names and in the model's types.

        `roles` are "user", "item" or both. A column of contexts is ignored, with a warning.
        """
        ids = self._fitted.ids.distinct(frame, *roles)
        unused = [name for name in self._fitted.model.contexts if name in frame.columns]
        if unused:
            log.warning(
                f"The column {unused[0]!r} is not used here. recommendations(requests=…) takes contexts."
            )
        return ids


def fitted_model_of(recommender: Recommender) -> FittedModel:
    """Give the `pyspark.ml` classes a recommender's model, without making that a public attribute."""
    return recommender._fitted  # noqa: SLF001
