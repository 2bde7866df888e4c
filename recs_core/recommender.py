"""The Python calls, for every model."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

from pyspark.sql import DataFrame, SparkSession

from recs_core import pipeline
from recs_core.columns import ITEM, USER
from recs_core.config import Config
from recs_core.config.loading import checked
from recs_core.console import Steps, log
from recs_core.data import Table, spark_frame
from recs_core.encoding.tables import encode
from recs_core.engine import Backend, runtime_of, to_frame
from recs_core.errors import InputError
from recs_core.model import Model
from recs_core.ranking.audiences import USUAL_SIZE
from recs_core.ranking.contexts import read_requests
from recs_core.ranking.top_n import TopN
from recs_core.reading import given_inputs
from recs_core.saving import find_model, load_model, save_model


class Recommender:
    """A model from `fit` or `load`. Its tables are lazy, as DataFrames are."""

    _model: ClassVar[Model]

    def __init_subclass__(cls, model: Model) -> None:
        cls._model = model

    def __init__(self, spark: SparkSession, build: Callable[[Backend], TopN]) -> None:
        self._spark, self._build = spark, build
        self._built: TopN | None = None
        self._period = self._top_n.period.label

    @classmethod
    def fit(
        cls,
        events: DataFrame,
        settings: Config | dict[str, Any] | None = None,
        *,
        users: DataFrame | None = None,
        items: DataFrame | None = None,
        exclude: DataFrame | None = None,
        period: str | None = None,
    ) -> Self:
        """Fit on the events up to the end of `period`, by default that of the latest event."""
        config, spark = checked(settings or {}), spark_frame("events", events).sparkSession
        runtime_of(spark).require_supported()
        cls._model.check(config)
        inputs = given_inputs(events, users, items, exclude, config, period)
        return cls(
            spark, lambda backend: pipeline.fit(cls._model, encode(inputs, config, backend, Steps(spark)))
        )

    @classmethod
    def load(cls, spark: SparkSession, path: str | Path) -> Self:
        """Load from a folder that `save` wrote, or from a job's folder if the job set `output.save_model`."""
        runtime_of(spark).require_supported()
        return cls(spark, partial(load_model, cls._model, find_model(cls._model, spark, path)))

    @property
    def period(self) -> str:
        """The label of the period that the model was fitted through."""
        return self._period

    def recommendations(
        self, users: DataFrame | None = None, *, requests: DataFrame | None = None
    ) -> DataFrame:
        """Return user, item, rank, score and the model's own columns, for every user or for those in `users`.

        A model that uses contexts also takes `requests`, with a user and a column per context. Its users get
        a list per row, and a column `context` tells the lists apart.
        """
        top_n = self._top_n
        if requests is None:
            return self._lent(
                top_n.for_everyone() if users is None else top_n.for_users(self._ids(users, USER))
            )
        if users is not None or not top_n.fitted.contexts:
            raise InputError("requests needs events.context and a model that uses it, and excludes users.")
        table = Table("requests", spark_frame("requests", requests))
        return self._lent(top_n.for_everyone(read_requests(table, top_n.ids, top_n.settings)))

    def basket_recommendations(self, baskets: DataFrame) -> DataFrame:
        """Return a list for each `basket` of `item`s, as for a new user who has just chosen those.

        A column `position` or `time` gives their order. The first call on a fitted model learns this task.
        """
        return self._lent(self._top_n.for_baskets(baskets))

    def bought_together(self) -> DataFrame:
        """Return item, other_item, rank and score."""
        if not (table := self._top_n.bought_together):
            raise InputError(
                "bought_together needs events.basket, the column of orders, when the model is fitted."
            )
        return self._lent(to_frame(self._top_n.backend, table()))

    def audiences(self, items: DataFrame | None = None, size: int | None = None) -> DataFrame:
        """Return item, user, rank and score: the best `size` users for every item, or for these."""
        settings = self._top_n.settings
        size = settings.output.audience_size or USUAL_SIZE if size is None else size
        checked({"output": {"audience_size": size}})
        return self._lent(self._top_n.audiences(size, None if items is None else self._ids(items, ITEM)))

    def score(self, pairs: DataFrame) -> DataFrame:
        """Return user, item and score for each distinct pair, whether or not the rules allow it."""
        return self._lent(self._top_n.scores(self._ids(pairs, USER, ITEM)))

    def similar_items(self) -> DataFrame:
        """Return item, similar_item, rank and score."""
        return self._lent(self._top_n.similar_items())

    def fallback(self) -> DataFrame:
        """Return item, rank, score and perhaps market: the list for a visitor nobody knows."""
        return self._lent(to_frame(self._top_n.backend, self._top_n.fallback()))

    def save(self, path: str | Path) -> None:
        """Write the model to a new folder, at any Hadoop URI."""
        save_model(self._top_n, path)

    def unpersist(self) -> None:
        """Free what the model keeps in memory and on disk. Using it afterwards repeats the fit."""
        built, self._built = self._built, None
        (built.backend if built else Backend(self._spark)).release()

    @property
    def _top_n(self) -> TopN:
        if self._built is None:
            with ExitStack() as on_failure:
                built = self._build(on_failure.enter_context(Backend(self._spark)))
                # A program may ask many times, so the first answer leaves the blocks ready.
                self._built = built.with_users(built.fitted.users.cache("users to serve"))
                on_failure.pop_all()
        return self._built

    def _ids(self, frame: DataFrame, *roles: str) -> DataFrame:
        distinct = self._top_n.ids.distinct(frame, *roles)
        if unused := [name for name in self._top_n.fitted.contexts if name in frame.columns]:
            log.warning(
                f"The column {unused[0]!r} is not used here. recommendations(requests=…) takes contexts."
            )
        return distinct

    def _lent(self, frame: DataFrame) -> DataFrame:
        return self._top_n.backend.lend(frame)


def top_n_of(recommender: Recommender) -> TopN:
    """Reach a fitted model from a layer over it, by a name that is not public."""
    return recommender._top_n  # noqa: SLF001
