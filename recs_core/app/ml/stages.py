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
from recs_core.app.ml.params import UNUSED_PARAMS, EstimatorParams, ModelParams
from recs_core.app.ml.streams import with_stream_scores
from recs_core.app.recommender import Recommender, fitted_model_of
from recs_core.columns import ITEM, RANK, SCORE, USER
from recs_core.config.loading import validate_settings
from recs_core.console import log
from recs_core.errors import InputError, suggestion
from recs_core.inputs.ids import id_column, id_text
from recs_core.inputs.table import INTERNAL_PREFIX, Table, quoted
from recs_core.pipeline.fitted import FittedModel
from recs_core.pipeline.recommend import recommend, recommend_for_ids

# The recommenders of models that were garbage collected. CrossValidator fits many models and frees none, so
# each fit frees these.
_ABANDONED: list[Recommender] = []

# The prefix keeps these columns apart from a dataset's own.
_SCORED_USER = INTERNAL_PREFIX + USER
_SCORED_ITEM = INTERNAL_PREFIX + ITEM
_ROW_SCORE = INTERNAL_PREFIX + SCORE


class RecommenderModel(ModelParams, Model, DefaultParamsWritable, DefaultParamsReadable):  # type: ignore[misc, valid-type]
    """A fitted model. Its `recommender` has the calls of docs/python.md."""

    recommender_class: ClassVar[type[Recommender]]  # The class of `recommender`.

    @property
    def recommender(self) -> Recommender:
        """The `Recommender` behind this model and its copies, for the calls that MLlib lacks."""
        return self._holder.recommender

    @property
    def rank(self) -> int:
        """The length of a user's or an item's vector."""
        _, rank = self._fitted.scorer.item_factors().shape
        return rank

    @property
    def userFactors(self) -> DataFrame:
        """Each user's `id` and vector of `features`, as in MLlib's ALS."""
        return user_factors(self._fitted)

    @property
    def itemFactors(self) -> DataFrame:
        """Each item's `id` and vector of `features`, as in MLlib's ALS."""
        return item_factors(self._fitted)

    def recommendForAllUsers(self, numItems: int) -> DataFrame:
        """Return a row for each user, whose `recommendations` has their best items, as in MLlib's ALS."""
        lists = recommend(self._with_top_n(numItems))
        return self._as_mllib_lists(lists, owner=USER, listed=ITEM)

    def recommendForUserSubset(self, dataset: DataFrame, numItems: int) -> DataFrame:
        """Return a row for each distinct user in `dataset`, whose `recommendations` has their best items."""
        users = self._fitted.ids.distinct(self._select_ids(dataset, USER), USER)
        lists = recommend_for_ids(self._with_top_n(numItems), users)
        return self._as_mllib_lists(lists, owner=USER, listed=ITEM)

    def recommendForAllItems(self, numUsers: int) -> DataFrame:
        """Return a row for each item, whose `recommendations` has its audience: the best users for it."""
        audiences = self.recommender.audiences(size=numUsers)
        return self._as_mllib_lists(audiences, owner=ITEM, listed=USER)

    def recommendForItemSubset(self, dataset: DataFrame, numUsers: int) -> DataFrame:
        """Return a row for each distinct item in `dataset`, whose `recommendations` has its best users."""
        audiences = self.recommender.audiences(self._select_ids(dataset, ITEM), numUsers)
        return self._as_mllib_lists(audiences, owner=ITEM, listed=USER)

    def write(self) -> DefaultParamsWriter:
        """Return the `pyspark.ml` writer, which saves the fitted recommender beside the parameters."""
        return _Writer(self)

    @classmethod
    def read(cls) -> DefaultParamsReader:
        """Return the `pyspark.ml` reader, which loads the parameters and the fitted recommender."""
        return _Reader(cls)

    def holding(self, recommender: Recommender) -> Self:
        """Give this model the recommender that a fit or a load has made, and return the model."""
        # Copies of this model share the holder. Once none is left, the next fit frees the cached blocks.
        self._holder = _Holder(recommender)
        return self

    def as_prediction(self, score: Column) -> Column:
        """Turn a user's score for an item into what MLlib's calls return.

        Here that is the score itself. A subclass that predicts ratings maps it onto the ratings' range.
        """
        return score

    def _transform(self, dataset: DataFrame) -> DataFrame:
        """Add the column `predictionCol`, with the model's score for each row's user and item.

        This is `transform` of `pyspark.ml`. An unknown user or item gets a score too, but a row with a
        missing id has none. That row gets NaN, or is dropped if `coldStartStrategy` is "drop".
        """
        strategy = self.getColdStartStrategy().lower()
        if strategy not in ("nan", "drop"):
            raise InputError(f"coldStartStrategy is {strategy!r}. {suggestion(strategy, ['nan', 'drop'])}")
        scored = self._with_scores(dataset)
        if strategy == "drop":
            scored = scored.where(F.col(_ROW_SCORE).isNotNull())
        # A model of ratings maps its score onto the ratings' range here. Other scores are unchanged.
        prediction = self.as_prediction(F.col(_ROW_SCORE))
        prediction = F.when(F.col(_ROW_SCORE).isNull(), float("nan")).otherwise(prediction).cast("float")
        return scored.withColumn(self.getPredictionCol(), prediction).drop(_ROW_SCORE)

    def _with_scores(self, dataset: DataFrame) -> DataFrame:
        """Add the column `_ROW_SCORE` to a table or a stream. It is null in a row with a missing id."""
        user_ids = self._model_ids(dataset, USER)
        item_ids = self._model_ids(dataset, ITEM)
        if dataset.isStreaming:
            return with_stream_scores(self._fitted, dataset, user_ids, item_ids, _ROW_SCORE)

        # The rows are read for their ids and again for the join, and a sample may differ the second time.
        dataset = dataset.localCheckpoint()
        scores = self.recommender.score(self._select_ids(dataset, USER, ITEM))
        scores = scores.toDF(_SCORED_USER, _SCORED_ITEM, _ROW_SCORE)
        is_same_pair = (user_ids == F.col(_SCORED_USER)) & (item_ids == F.col(_SCORED_ITEM))
        return dataset.join(scores, is_same_pair, "left").drop(_SCORED_USER, _SCORED_ITEM)

    def _model_ids(self, dataset: DataFrame, side: str) -> Column:
        """Return the dataset's "user" or "item" ids in the model's type, as `score` converts them."""
        table = Table("The argument", dataset)
        ids = id_column(table, side, self._id_name(side))
        model_type = self._fitted.ids.types[side]
        if table.type_of(ids) == model_type:
            return ids
        return id_text(ids, table.type_of(ids)).cast(model_type)

    @property
    def _fitted(self) -> FittedModel:
        return fitted_model_of(self.recommender)

    def _with_top_n(self, top_n: int) -> FittedModel:
        """Return the fitted model with lists of this length. A bad length raises an `InputError`."""
        config = self._fitted.settings.model_dump()
        config["output"]["top_n"] = top_n
        return replace(self._fitted, settings=validate_settings(config))

    def _id_name(self, side: str) -> str:
        """Return `userCol` for the side "user", and `itemCol` for "item"."""
        return self.getOrDefault(f"{side}Col")

    def _id_column(self, side: str) -> Column:
        """Return the caller's column of ids for the side "user" or "item". Its name may hold dots."""
        return quoted(self._id_name(side))

    def _select_ids(self, dataset: DataFrame, *sides: str) -> DataFrame:
        """Select `userCol` as `user` and `itemCol` as `item`, for those of the two that `sides` names."""
        return dataset.select(*(self._id_column(side).alias(side) for side in sides))

    def _as_mllib_lists(self, lists: DataFrame, owner: str, listed: str) -> DataFrame:
        """Turn a row per rank into a row per list, whose `recommendations` is an array of id and `rating`.

        `owner` is the side that has the lists, "user" or "item", and `listed` is the side that they hold.
        """
        # A model of ratings maps the scores of users' lists onto the ratings' range. Audiences keep theirs.
        score = self.as_prediction(F.col(SCORE)) if owner == USER else F.col(SCORE)
        # The rank is first, to sort by.
        ranked_entry = F.struct(RANK, listed, score.cast("float").alias(SCORE))
        by_owner = lists.groupBy(owner).agg(F.sort_array(F.collect_list(ranked_entry)).alias("entries"))

        def as_mllib_entry(entry: Column) -> Column:
            return F.struct(entry[listed].alias(self._id_name(listed)), entry[SCORE].alias("rating"))

        return by_owner.select(
            F.col(owner).alias(self._id_name(owner)),
            F.transform("entries", as_mllib_entry).alias("recommendations"),
        )


class RecommenderEstimator(EstimatorParams, Estimator, DefaultParamsWritable, DefaultParamsReadable):  # type: ignore[misc, valid-type]
    """An estimator that takes the parameters of MLlib's ALS as keywords, and fits one of our models."""

    model: ClassVar[type[RecommenderModel]]  # The class that `fit` returns.

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        """Set parameters by keyword. An unknown name raises a `TypeError` that suggests a valid one."""
        valid_names = [param.name for param in self.params]
        for name in params:
            if name not in valid_names:
                advice = suggestion(name, valid_names)
                raise TypeError(f"{type(self).__name__} has no parameter {name!r}. {advice}")
        return self._set(**params)

    def setNumBlocks(self, value: int) -> Self:
        """Accept this call of MLlib's ALS. The two parameters that it sets have no effect on a fit."""
        return self._set(numUserBlocks=value, numItemBlocks=value)

    @abstractmethod
    def model_settings(self, has_ratings: bool) -> dict[str, dict[str, Any]]:
        """Return the model's section of the config, from parameters such as `rank` and `maxIter`."""

    def _fit(self, dataset: DataFrame) -> RecommenderModel:
        """Fit a recommender on the events in `dataset`, and return it as a `pyspark.ml` model."""
        # Free the cached blocks of models that were garbage collected. CrossValidator itself frees none.
        while _ABANDONED:
            _ABANDONED.pop().unpersist()
        # Those of ALS's parameters that are accepted only so that code written for ALS runs.
        unused = [name for name in UNUSED_PARAMS if self.isSet(name)]
        if unused:
            log.warning(f"These have no effect on {type(self).__name__}: {', '.join(unused)}.")
        recommender = self.model.recommender_class.fit(dataset, self._config_for(dataset))
        # With the estimator's uid, the model takes the estimator's parameters in `transform`, as ALS's does.
        model = self.model()._resetUid(self.uid)  # noqa: SLF001
        return self._copyValues(model.holding(recommender))

    def _config_for(self, dataset: DataFrame) -> dict[str, Any]:
        """Translate the parameters into a config. Those in `settings` override the others, key by key."""
        # The default ratingCol counts only if the dataset has such a column.
        has_rating_column = self.isSet("ratingCol") or self.getRatingCol() in dataset.columns
        columns = {
            USER: self.getUserCol(),
            ITEM: self.getItemCol(),
            "weight": self.getRatingCol() if has_rating_column else "",
            "time": self.getTimeCol(),
        }
        events = {key: column for key, column in columns.items() if column}
        # MLlib allows a negative seed, and our settings do not.
        config = {"seed": abs(self.getSeed()), "events": events}
        config = _merge_sections(config, self.model_settings(has_ratings="weight" in events))
        return _merge_sections(config, self.getSettings())


def _merge_sections(config: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the config with the overrides applied. A section that both have keeps its other keys."""
    merged = dict(config)
    for name, value in overrides.items():
        is_section = isinstance(value, dict)
        merged[name] = config.get(name, {}) | value if is_section else value
    return merged


class _Holder:
    """Holds the recommender for a model and its copies. Once none is left, the next fit frees its blocks."""

    def __init__(self, recommender: Recommender) -> None:
        """Hold the recommender. Once the holder is garbage collected, the next fit uncaches it."""
        self.recommender = recommender
        weakref.finalize(self, _ABANDONED.append, recommender)


class _Writer(DefaultParamsWriter):
    """Saves the parameters as Spark does, and the recommender in the folder `data` beside them."""

    def saveImpl(self, path: str) -> None:
        """Save the model's parameters as Spark does, and its fitted recommender in the subfolder `data`."""
        super().saveImpl(path)
        self.instance.recommender.save(f"{path}/data")  # type: ignore[attr-defined]


class _Reader(DefaultParamsReader):
    """Loads what `_Writer` has saved."""

    def load(self, path: str) -> RecommenderModel:
        """Load a model's parameters as Spark does, and its fitted recommender from the subfolder `data`."""
        model = super().load(path)
        return model.holding(model.recommender_class.load(self.sparkSession, f"{path}/data"))
