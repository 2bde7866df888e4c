"""An Estimator and a Model with the calls and the output shapes of MLlib's recommender."""

import weakref
from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self

from pyspark.ml import Estimator, Model
from pyspark.ml.util import (
    DefaultParamsReadable,
    DefaultParamsReader,
    DefaultParamsWritable,
    DefaultParamsWriter,
)
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recs_core.app.ml.factors import item_factors, user_factors
from recs_core.app.ml.params import UNUSED, EstimatorParams, ModelParams
from recs_core.app.recommender import Recommender, fitted_model_of
from recs_core.columns import ITEM, RANK, SCORE, USER
from recs_core.config.loading import validate_settings
from recs_core.console import log
from recs_core.errors import InputError, suggestion
from recs_core.inputs.table import INTERNAL_PREFIX, quoted
from recs_core.pipeline.fitted import FittedModel
from recs_core.pipeline.recommend import recommend, recommend_for_ids

# Those of models that nobody holds any more. CrossValidator fits many, and frees none.
_ABANDONED: list[Recommender] = []


class RecommenderModel(ModelParams, Model, DefaultParamsWritable, DefaultParamsReadable):  # type: ignore[misc, valid-type]
    """A fitted model. Its `recommender` has the calls of docs/python.md."""

    calls: ClassVar[type[Recommender]]

    @property
    def recommender(self) -> Recommender:
        return self._holder.recommender

    @property
    def rank(self) -> int:
        return self._fitted.scorer.item_factors().shape[1]

    @property
    def userFactors(self) -> DataFrame:
        return user_factors(self._fitted)

    @property
    def itemFactors(self) -> DataFrame:
        return item_factors(self._fitted)

    def recommendForAllUsers(self, numItems: int) -> DataFrame:
        return self._nested(recommend(self._of_length(numItems)), USER, ITEM)

    def recommendForUserSubset(self, dataset: DataFrame, numItems: int) -> DataFrame:
        users = self._fitted.ids.distinct(self._ids(dataset, USER), USER)
        return self._nested(recommend_for_ids(self._of_length(numItems), users), USER, ITEM)

    def recommendForAllItems(self, numUsers: int) -> DataFrame:
        return self._nested(self.recommender.audiences(size=numUsers), ITEM, USER)

    def recommendForItemSubset(self, dataset: DataFrame, numUsers: int) -> DataFrame:
        return self._nested(self.recommender.audiences(self._ids(dataset, ITEM), numUsers), ITEM, USER)

    def write(self) -> DefaultParamsWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> DefaultParamsReader:
        return _Reader(cls)

    def holding(self, recommender: Recommender) -> Self:
        self._holder = _Holder(recommender)
        return self

    def as_prediction(self, score: Column) -> Column:
        return score

    def _transform(self, dataset: DataFrame) -> DataFrame:
        if (strategy := self.getColdStartStrategy().lower()) not in ("nan", "drop"):
            raise InputError(f"coldStartStrategy is {strategy!r}. {suggestion(strategy, ['nan', 'drop'])}")
        scores = self.recommender.score(self._ids(dataset, USER, ITEM))
        scores = scores.toDF(*(INTERNAL_PREFIX + name for name in scores.columns))
        user, item = (
            self._column(role).cast(self._fitted.ids.types[role]) == F.col(INTERNAL_PREFIX + role)
            for role in (USER, ITEM)
        )
        scored = dataset.join(scores, user & item, "inner" if strategy == "drop" else "left")
        prediction = F.coalesce(self.as_prediction(F.col(INTERNAL_PREFIX + SCORE)), F.lit(float("nan"))).cast(
            "float"
        )
        return scored.withColumn(self.getPredictionCol(), prediction).drop(*scores.columns)

    @property
    def _fitted(self) -> FittedModel:
        return fitted_model_of(self.recommender)

    def _of_length(self, length: int) -> FittedModel:
        tree = self._fitted.settings.model_dump()
        return replace(
            self._fitted, settings=validate_settings(tree | {"output": tree["output"] | {"top_n": length}})
        )

    def _name(self, role: str) -> str:
        return self.getOrDefault(f"{role}Col")

    def _column(self, role: str) -> Column:
        return quoted(self._name(role))

    def _ids(self, dataset: DataFrame, *roles: str) -> DataFrame:
        return dataset.select(*(self._column(role).alias(role) for role in roles))

    def _nested(self, lists: DataFrame, owner: str, listed: str) -> DataFrame:
        score = self.as_prediction(F.col(SCORE)) if owner == USER else F.col(SCORE)
        places = F.sort_array(F.collect_list(F.struct(RANK, listed, score.cast("float").alias(SCORE))))
        shaped = F.transform(
            "places", lambda x: F.struct(x[listed].alias(self._name(listed)), x[SCORE].alias("rating"))
        )
        nested = lists.groupBy(owner).agg(places.alias("places"))
        return nested.select(F.col(owner).alias(self._name(owner)), shaped.alias("recommendations"))


class RecommenderEstimator(EstimatorParams, Estimator, DefaultParamsWritable, DefaultParamsReadable):  # type: ignore[misc, valid-type]
    """It takes its parameters as keywords."""

    model: ClassVar[type[RecommenderModel]]

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        for name in params.keys() - (known := [param.name for param in self.params]):
            raise TypeError(f"{type(self).__name__} has no parameter {name!r}. {suggestion(name, known)}")
        return self._set(**params)

    def setNumBlocks(self, value: int) -> Self:
        return self._set(numUserBlocks=value, numItemBlocks=value)

    @abstractmethod
    def own_settings(self, has_ratings: bool) -> dict[str, dict[str, Any]]:
        """Translate the parameters that mean something else to each model."""

    def _fit(self, dataset: DataFrame) -> RecommenderModel:
        while _ABANDONED:
            _ABANDONED.pop().unpersist()
        if unused := [name for name in UNUSED if self.isSet(name)]:
            log.warning(f"These have no effect on {type(self).__name__}: {', '.join(unused)}.")
        rating = (
            self.getRatingCol() if self.isSet("ratingCol") or self.getRatingCol() in dataset.columns else ""
        )
        events = {
            USER: self.getUserCol(),
            ITEM: self.getItemCol(),
            "weight": rating,
            "time": self.getTimeCol(),
        }
        tree: dict[str, Any] = {
            "seed": abs(self.getSeed()),
            "events": {x: name for x, name in events.items() if name},
        }
        for sections in (self.own_settings(bool(rating)), self.getSettings()):
            tree |= {
                name: tree.get(name, {}) | x if isinstance(x, dict) else x for name, x in sections.items()
            }
        return self._copyValues(self.model().holding(self.model.calls.fit(dataset, tree)))


class _Holder:
    """What a model's copies share. When the last has gone, the next fit frees their blocks."""

    def __init__(self, recommender: Recommender) -> None:
        self.recommender = recommender
        weakref.finalize(self, _ABANDONED.append, recommender)


class _Writer(DefaultParamsWriter):
    """It saves the parameters as Spark does, and the model beside them."""

    def saveImpl(self, path: str) -> None:
        super().saveImpl(path)
        self.instance.recommender.save(f"{path}/data")  # type: ignore[attr-defined]


class _Reader(DefaultParamsReader):
    """It undoes `_Writer`."""

    def load(self, path: str) -> RecommenderModel:
        model = super().load(path)
        return model.holding(model.calls.load(self.sparkSession, f"{path}/data"))
