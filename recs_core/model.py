"""The calls that a fitted FIRE and a fitted DFM answer alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame

from recs_core.columns import BASKET, ITEM, USER
from recs_core.inputs.scope import Scope
from recs_core.tables import as_frame


class Serving(Protocol):
    @property
    def scope(self) -> Scope: ...
    def lists(self) -> DataFrame: ...
    def of_baskets(self, baskets: DataFrame) -> "Serving": ...
    def scores(self, pairs: DataFrame) -> DataFrame: ...
    def similar_items(self) -> DataFrame: ...
    def fallback(self) -> pa.Table: ...
    def release(self) -> None: ...


S = TypeVar("S", bound=Serving)


@dataclass(frozen=True, repr=False)
class Model(Generic[S]):
    _serving: S
    _release_input: Callable[[], None]

    @property
    def period(self) -> str:
        return self._serving.scope.period.label

    def basket_recommendations(self, baskets: DataFrame) -> DataFrame:
        """A list for each `basket` of `item`s, as for a new user who has just chosen those."""
        return self._serving.of_baskets(baskets).lists().withColumnRenamed(USER, BASKET)

    def score(self, pairs: DataFrame) -> DataFrame:
        """user, item, score, for each distinct pair, allowed or not. DFM's is in `dfm.context`."""
        return self._serving.scores(self._asked(pairs, USER, ITEM))

    def similar_items(self) -> DataFrame:
        """item, similar_item, rank, score."""
        return self._serving.similar_items()

    def fallback(self) -> DataFrame:
        """item, rank, score, and perhaps market: the list for a visitor nobody knows."""
        return as_frame(self._serving.scope, self._serving.fallback())

    def unpersist(self) -> None:
        """Free what the model keeps on the executors."""
        self._serving.release()
        self._release_input()

    def _asked(self, frame: DataFrame, *roles: str) -> DataFrame:
        return self._serving.scope.asked(frame, *roles)
