"""A shop's jobs besides users' lists, each as cases to measure. docs/evaluation.md lists them.

A *case* is what gets one list, such as a basket. Its id goes in the column `user`, so that the metrics of
users' lists apply as they are. A task's name is its `segment` in the metrics.
"""

from typing import ClassVar

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from recs_core.columns import BASKET, CONTEXT, ITEM, OTHER_ITEM, POSITION, RANK, TIME, USER, WEIGHT
from recs_core.config.settings import Settings
from recs_core.dataset.dataset import Dataset
from recs_core.errors import InputError
from recs_core.pipeline.fitted import FittedModel
from recs_core.pipeline.recommend import recommend, recommend_for_baskets, recommend_in_contexts
from recs_core.scorer import Scorer
from recs_core.spark.blocks import to_frame
from recs_core.tables.audiences import DEFAULT_AUDIENCE_SIZE, audiences
from recs_core.tables.bought_together import bought_together, shares_of_baskets
from recs_eval.columns import ITEM_COUNT, SEGMENT
from recs_eval.evaluator import Evaluator
from recs_eval.metrics import list_metrics

_MAX_SESSION_ITEMS_GIVEN = 3
_MAX_BASKET_ITEMS_GIVEN = 5
_COPURCHASE_DAYS = 61
_MIN_KNOWN_USER_SHARE = 0.05  # Of the test users. A log with fewer known ones is a log of sessions.

NamedLists = dict[str, DataFrame]  # Rows of user, item and rank, by the name that they are reported under.


class Task:
    """Some cases with the hits of each, and the ways to make their lists."""

    name: ClassVar[str]
    needs_basket_ranker: ClassVar[bool] = False

    def __init__(self, evaluator: Evaluator, hits: DataFrame, ks: list[int]) -> None:
        """`hits` has the case's id as `user`, and `item`."""
        self.evaluator = evaluator
        self.hits, _ = evaluator.training.backend.cache(hits, self.name)
        self.ks = ks

    @staticmethod
    def missing_setting(evaluator: Evaluator) -> str | None:
        """Name the setting whose column the task needs and the test events lack, if there is one."""
        return None

    @staticmethod
    def runs_by_default(settings: Settings, is_session_log: bool) -> bool:
        """Say whether the task is measured when `evaluation.tasks` is unset and no setting is missing."""
        return True

    def model_lists(self, fitted: FittedModel) -> NamedLists:
        """Make a model's lists for the cases."""
        return {}

    def baseline_lists(self, fitted: FittedModel) -> NamedLists:
        """Make the lists of the task's own baselines, which are the same whichever model is given."""
        return {}

    def metrics(self, lists: DataFrame) -> DataFrame:
        return list_metrics(lists, self.hits.withColumn(SEGMENT, F.lit(self.name)), self.ks)


class NextItem(Task):
    """A case is a test user. Their last distinct item is the hit, and up to three before it are given."""

    name = "next_item"
    needs_basket_ranker = True

    def __init__(self, evaluator: Evaluator) -> None:
        events = evaluator.test_events.where(F.col(WEIGHT) > 0)
        items = events.groupBy(USER, ITEM).agg(F.min(TIME).alias(TIME))
        session = Window.partitionBy(USER)
        latest_first = session.orderBy(F.desc(TIME), F.xxhash64(USER, ITEM))
        items = items.withColumn("steps_back", F.row_number().over(latest_first) - 1)
        items = items.withColumn("earlier_items", F.max("steps_back").over(session))
        items = items.where(F.col("earlier_items") > 0)

        given = items.where(F.col("steps_back").between(1, _MAX_SESSION_ITEMS_GIVEN))
        self.given = given.select(F.col(USER).alias(BASKET), ITEM, F.col(TIME).alias(POSITION))
        hits = items.where(F.col("steps_back") == 0).select(USER, ITEM)
        super().__init__(evaluator, hits, evaluator.evaluation.k)

    @staticmethod
    def missing_setting(evaluator: Evaluator) -> str | None:
        return None if evaluator.training.settings.events.time else "events.time"

    @staticmethod
    def runs_by_default(settings: Settings, is_session_log: bool) -> bool:
        return is_session_log

    def model_lists(self, fitted: FittedModel) -> NamedLists:
        return _lists_for_baskets(fitted, self.given)


class RestOfBasket(Task):
    """A case is a test basket. Half of its items are given, up to five, and the others are the hits."""

    name = "rest_of_basket"
    needs_basket_ranker = True

    def __init__(self, evaluator: Evaluator) -> None:
        items = _shuffled_basket_items(evaluator)
        given_count = F.least(F.floor(F.col("basket_size") / 2), F.lit(_MAX_BASKET_ITEMS_GIVEN))
        is_given = F.col("shuffled_rank") <= given_count
        self.given = items.where(is_given).select(BASKET, ITEM)
        hits = items.where(~is_given).select(F.col(BASKET).alias(USER), ITEM)
        super().__init__(evaluator, hits, evaluator.evaluation.k)

    @staticmethod
    def missing_setting(evaluator: Evaluator) -> str | None:
        return None if BASKET in evaluator.test_events.columns else "events.basket"

    def model_lists(self, fitted: FittedModel) -> NamedLists:
        return _lists_for_baskets(fitted, self.given)


class BoughtTogether(Task):
    """A case is one of up to five items of a test basket, and the basket's other items are the hits."""

    name = "bought_together"

    def __init__(self, evaluator: Evaluator) -> None:
        items = _shuffled_basket_items(evaluator)
        given = items.where(F.col("shuffled_rank") <= _MAX_BASKET_ITEMS_GIVEN)
        case_id = F.xxhash64(BASKET, ITEM)
        self.cases = given.select(case_id.alias(USER), BASKET, F.col(ITEM).alias("given_item"))
        hits = self.cases.join(items, BASKET, "inner").where(F.col(ITEM) != F.col("given_item"))
        super().__init__(evaluator, hits.select(USER, ITEM), evaluator.evaluation.k)

    @staticmethod
    def missing_setting(evaluator: Evaluator) -> str | None:
        return None if BASKET in evaluator.test_events.columns else "events.basket"

    def baseline_lists(self, fitted: FittedModel) -> NamedLists:
        """Use the table that a job publishes, and a plain count of recent baskets. Neither needs a model."""
        data = self.evaluator.training.for_one_fit(fitted.settings)  # These settings have the lists' length.

        def count_if_recent(ages_in_days: np.ndarray, _sizes: np.ndarray) -> np.ndarray:
            return (ages_in_days < _COPURCHASE_DAYS).astype(float)

        copurchase_counts = shares_of_baskets(data, count_if_recent, np.ones(len(data.catalogue)))
        return {
            "bought_together": self._lists_from(bought_together(data), data),
            "copurchase_count": self._lists_from(copurchase_counts, data),
        }

    def _lists_from(self, table: pa.Table, data: Dataset) -> DataFrame:
        """Give each case the list of its given item, from a table of item, other_item and rank."""
        rows = to_frame(data.backend, table)
        rows = rows.select(F.col(ITEM).alias("given_item"), F.col(OTHER_ITEM).alias(ITEM), RANK)
        return self.cases.join(rows, "given_item", "inner")


class Audiences(Task):
    """A case is an eligible item, whose list is of users. The hits are the known users who chose it."""

    name = "audiences"

    def __init__(self, evaluator: Evaluator) -> None:
        self.size = audience_size(evaluator.training.settings)
        known_users = evaluator.test_users.where(F.col(ITEM_COUNT) > 0)
        hits = evaluator.hit_pairs.join(known_users, USER, "left_semi")
        hits = hits.join(evaluator.items.where("eligible"), ITEM, "left_semi")
        super().__init__(evaluator, _swap_user_and_item(hits), [self.size])

    @staticmethod
    def runs_by_default(settings: Settings, is_session_log: bool) -> bool:
        return bool(settings.output.audience_size)

    def model_lists(self, fitted: FittedModel) -> NamedLists:
        return {fitted.model.name: self._audiences(fitted, fitted.scorer)}

    def baseline_lists(self, fitted: FittedModel) -> NamedLists:
        return {"most_active": self._audiences(fitted, scorer=None)}

    def _audiences(self, fitted: FittedModel, scorer: Scorer | None) -> DataFrame:
        """Make every item's audience. Without a scorer, users are ordered by their activity alone."""
        return _swap_user_and_item(audiences(fitted.model, scorer, self.evaluator.training.ids, self.size))


class InContext(Task):
    """A case is a user in a context in which they have a hit."""

    name = "in_context"

    def __init__(self, evaluator: Evaluator) -> None:
        names = evaluator.training.settings.events.named_contexts
        context = F.struct(*(F.col(f"{CONTEXT}{number}").alias(name) for number, name in enumerate(names)))
        events = evaluator.test_events.join(evaluator.hit_pairs, [USER, ITEM], "left_semi")
        events = events.select(USER, context.alias(CONTEXT), ITEM)
        self.requests = events.select(USER, CONTEXT).distinct()
        hits = events.select(self._case_id().alias(USER), ITEM).distinct()
        super().__init__(evaluator, hits, evaluator.evaluation.k)

    @staticmethod
    def missing_setting(evaluator: Evaluator) -> str | None:
        return None if f"{CONTEXT}0" in evaluator.test_events.columns else "events.context"

    def model_lists(self, fitted: FittedModel) -> NamedLists:
        """A model that uses contexts is also measured with none given, which shows what they add."""
        name = fitted.model.name
        fitted = self.evaluator.for_test_users(fitted)
        without_context = self.requests.join(recommend(fitted), USER, "inner")
        without_context = without_context.withColumn(USER, self._case_id())
        if not fitted.model.contexts:
            return {name: without_context}
        with_context = recommend_in_contexts(fitted, self.requests).withColumn(USER, self._case_id())
        return {name: with_context, f"{name}_without_context": without_context}

    @staticmethod
    def _case_id() -> Column:
        return F.xxhash64(USER, F.to_json(CONTEXT))


_TASK_CLASSES = (NextItem, RestOfBasket, BoughtTogether, Audiences, InContext)


def tasks_of(evaluator: Evaluator, is_session_log: bool) -> list[Task]:
    """Make the tasks of `evaluation.tasks`, or else the default ones. Those without a case are left out."""
    settings = evaluator.training.settings
    requested = settings.evaluation.tasks
    tasks: list[Task] = []
    for task_class in _TASK_CLASSES:
        missing_setting = task_class.missing_setting(evaluator)
        if requested is None:
            is_possible = settings.evaluation.candidates == "catalogue" and not missing_setting
            is_wanted = is_possible and task_class.runs_by_default(settings, is_session_log)
        else:
            is_wanted = task_class.name in requested
        if not is_wanted:
            continue
        if missing_setting:
            raise InputError(
                f"The task {task_class.name!r} in evaluation.tasks needs {missing_setting}, "
                "in the test's events too."
            )
        tasks.append(task_class(evaluator))
    return [task for task in tasks if task.hits.count() > 0]


def is_session_log(evaluator: Evaluator) -> bool:
    """Say whether so few test users had an event in training that users' lists cannot judge a model."""
    is_known = F.col(ITEM_COUNT) > 0
    [shares] = evaluator.test_users.agg(F.avg(is_known.cast("int")).alias("known")).head(1)
    return evaluator.evaluation.candidates == "catalogue" and shares["known"] < _MIN_KNOWN_USER_SHARE


def audience_size(settings: Settings) -> int:
    return settings.output.audience_size or DEFAULT_AUDIENCE_SIZE


def _shuffled_basket_items(evaluator: Evaluator) -> DataFrame:
    """Return basket, item, shuffled_rank and basket_size, for the test baskets that have several items.

    `shuffled_rank` numbers a basket's items from 1 in a random order.
    """
    events = evaluator.test_events.where(F.col(BASKET).isNotNull() & (F.col(WEIGHT) > 0))
    basket_id = F.xxhash64(USER, BASKET)  # Two users may have baskets of the same id.
    items = events.select(basket_id.alias(BASKET), ITEM).distinct()
    basket = Window.partitionBy(BASKET)
    shuffled_rank = F.row_number().over(basket.orderBy(F.xxhash64(BASKET, ITEM)))
    items = items.withColumns({"shuffled_rank": shuffled_rank, "basket_size": F.count("*").over(basket)})
    cached, _ = evaluator.training.backend.cache(items.where(F.col("basket_size") > 1), "test baskets")
    return cached


def _lists_for_baskets(fitted: FittedModel, baskets: DataFrame) -> NamedLists:
    """Make a model's list for each basket, with the basket as the case."""
    return {fitted.model.name: recommend_for_baskets(fitted, baskets).withColumnRenamed(BASKET, USER)}


def _swap_user_and_item(rows: DataFrame) -> DataFrame:
    return rows.withColumns({USER: F.col(ITEM), ITEM: F.col(USER)})
