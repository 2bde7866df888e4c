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
        """Cache the task's hits, and keep the list lengths `ks` at which it is measured.

        `hits` has a row for each right answer: the case's id as `user`, and `item`.
        """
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
        """Make a model's lists for the cases, by the name that they are reported under. By default, none.

        Each frame has the case's id as `user`, with item and rank.
        """
        return {}

    def baseline_lists(self, fitted: FittedModel) -> NamedLists:
        """Make the lists of the task's own baselines, which are the same whichever model is given.

        They are keyed by the name that they are reported under. By default a task has none.
        """
        return {}

    def metrics(self, lists: DataFrame) -> DataFrame:
        """Measure lists against the task's hits, for each case and k. The segment is the task's name."""
        return list_metrics(lists, self.hits.withColumn(SEGMENT, F.lit(self.name)), self.ks)


class NextItem(Task):
    """A case is a test user. Their last distinct item is the hit, and up to three before it are given."""

    name = "next_item"
    needs_basket_ranker = True

    def __init__(self, evaluator: Evaluator) -> None:
        """Make a case of each test user with two or more items, whose test events count as one session.

        The items are in the order of their first events. The last is the hit, and the few before it are given
        to the model as a basket.
        """
        events = evaluator.test_events.where(F.col(WEIGHT) > 0)
        items = events.groupBy(USER, ITEM).agg(F.min(TIME).alias(TIME))
        session = Window.partitionBy(USER)
        # The hash orders items of equal times.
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
        """Name `events.time` if it is unset, since a session's items cannot be ordered without it."""
        return None if evaluator.training.settings.events.time else "events.time"

    @staticmethod
    def runs_by_default(settings: Settings, is_session_log: bool) -> bool:
        """Measure this task unasked only on a session log, where it decides the comparison."""
        return is_session_log

    def model_lists(self, fitted: FittedModel) -> NamedLists:
        """Make the model's list for each session, from the items that are given before its last."""
        return _lists_for_baskets(fitted, self.given)


class RestOfBasket(Task):
    """A case is a test basket. Half of its items are given, up to five, and the others are the hits."""

    name = "rest_of_basket"
    needs_basket_ranker = True

    def __init__(self, evaluator: Evaluator) -> None:
        """Make a case of each test basket with several items, for a model to complete.

        A random half of its items, up to a few, is given to the model, and the others are the hits.
        """
        items = _shuffled_basket_items(evaluator)
        given_count = F.least(F.floor(F.col("basket_size") / 2), F.lit(_MAX_BASKET_ITEMS_GIVEN))
        is_given = F.col("shuffled_rank") <= given_count
        self.given = items.where(is_given).select(BASKET, ITEM)
        # The metrics take a case's id from the column `user`.
        hits = items.where(~is_given).select(F.col(BASKET).alias(USER), ITEM)
        super().__init__(evaluator, hits, evaluator.evaluation.k)

    @staticmethod
    def missing_setting(evaluator: Evaluator) -> str | None:
        """Name `events.basket` if the test events have no baskets, which this task's cases come from."""
        return None if BASKET in evaluator.test_events.columns else "events.basket"

    def model_lists(self, fitted: FittedModel) -> NamedLists:
        """Make the model's list for each test basket, from the part of its items that is given."""
        return _lists_for_baskets(fitted, self.given)


class BoughtTogether(Task):
    """A case is one of up to five items of a test basket, and the basket's other items are the hits."""

    name = "bought_together"

    def __init__(self, evaluator: Evaluator) -> None:
        """Make a case of each of a few random items of a test basket. The basket's other items are its hits.

        The case's id goes in the column `user`, where the metrics take it from.
        """
        items = _shuffled_basket_items(evaluator)
        given = items.where(F.col("shuffled_rank") <= _MAX_BASKET_ITEMS_GIVEN)
        case_id = F.xxhash64(BASKET, ITEM)
        self.cases = given.select(case_id.alias(USER), BASKET, F.col(ITEM).alias("given_item"))
        hits = self.cases.join(items, BASKET, "inner").where(F.col(ITEM) != F.col("given_item"))
        super().__init__(evaluator, hits.select(USER, ITEM), evaluator.evaluation.k)

    @staticmethod
    def missing_setting(evaluator: Evaluator) -> str | None:
        """Name `events.basket` if the test events have no baskets, which this task's cases come from."""
        return None if BASKET in evaluator.test_events.columns else "events.basket"

    def baseline_lists(self, fitted: FittedModel) -> NamedLists:
        """Make the cases' lists from the bought-together table that a job publishes, and from a plain count.

        The count is of the recent baskets that hold both items. Neither needs a model, so `fitted` gives only
        its settings.
        """
        data = self.evaluator.training.for_one_fit(fitted.settings)  # These settings have the lists' length.

        def count_if_recent(ages_in_days: np.ndarray, _sizes: np.ndarray) -> np.ndarray:
            """Weigh each basket: 1 if it is recent and 0 if not, whatever its size."""
            return (ages_in_days < _COPURCHASE_DAYS).astype(float)

        # The ones are the items' multipliers, so that no item is favoured or damped.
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
        """Make a case of each eligible item, whose list is its audience: the best users for it.

        Its hits are the users who had an item in training and chose this one in the test. User and item are
        swapped, since the metrics take the case from the column `user`.
        """
        self.size = audience_size(evaluator.training.settings)
        known_users = evaluator.test_users.where(F.col(ITEM_COUNT) > 0)
        hits = evaluator.hit_pairs.join(known_users, USER, "left_semi")
        hits = hits.join(evaluator.items.where("eligible"), ITEM, "left_semi")
        super().__init__(evaluator, _swap_user_and_item(hits), [self.size])

    @staticmethod
    def runs_by_default(settings: Settings, is_session_log: bool) -> bool:
        """Measure this task unasked only if the jobs publish audiences, the best users for each item."""
        return bool(settings.output.audience_size)

    def model_lists(self, fitted: FittedModel) -> NamedLists:
        """Make each item's list of the best users by the model's scores, under the model's name."""
        return {fitted.model.name: self._audiences(fitted, fitted.scorer)}

    def baseline_lists(self, fitted: FittedModel) -> NamedLists:
        """Make the audiences' baseline: each item gets the most active users that the rules allow."""
        return {"most_active": self._audiences(fitted, scorer=None)}

    def _audiences(self, fitted: FittedModel, scorer: Scorer | None) -> DataFrame:
        """List the best users for every item, with the item as the case in `user` and the users in `item`.

        Without a scorer, users are ordered by their activity alone.
        """
        return _swap_user_and_item(audiences(fitted.model, scorer, self.evaluator.training.ids, self.size))


class InContext(Task):
    """A case is a user in a context in which they have a hit."""

    name = "in_context"

    def __init__(self, evaluator: Evaluator) -> None:
        """Make a case of each user and context in which the user has a hit. Its hits are those items."""
        names = evaluator.training.settings.events.named_contexts
        # The events' context columns are numbered, and a request has them in a struct under their names.
        context = F.struct(*(F.col(f"{CONTEXT}{number}").alias(name) for number, name in enumerate(names)))
        events = evaluator.test_events.join(evaluator.hit_pairs, [USER, ITEM], "left_semi")
        events = events.select(USER, context.alias(CONTEXT), ITEM)
        self.requests = events.select(USER, CONTEXT).distinct()
        # The metrics take a case's id from the column `user`.
        hits = events.select(self._case_id().alias(USER), ITEM).distinct()
        super().__init__(evaluator, hits, evaluator.evaluation.k)

    @staticmethod
    def missing_setting(evaluator: Evaluator) -> str | None:
        """Name `events.context` if the test events lack the first of the numbered context columns."""
        return None if f"{CONTEXT}0" in evaluator.test_events.columns else "events.context"

    def model_lists(self, fitted: FittedModel) -> NamedLists:
        """Make the model's list for each case, a user in a context, with the case's id as `user`.

        A model that ignores contexts gives a user the same list in each. One that uses them is also measured
        with none given, which shows what they add.
        """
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
        """Hash a row's user and its struct of contexts into the id of its case."""
        return F.xxhash64(USER, F.to_json(CONTEXT))


_TASK_CLASSES = (NextItem, RestOfBasket, BoughtTogether, Audiences, InContext)


def tasks_of(evaluator: Evaluator, is_session_log: bool) -> list[Task]:
    """Make the tasks that a backtest measures on this split besides users' lists, such as basket completion.

    If `evaluation.tasks` names them, one that needs a missing column is an error. If it is unset, each task
    is made whose columns are there and which suits the settings and the log, but only when all items are
    ranked. A task with no hits in the test events is left out.
    """
    settings = evaluator.training.settings
    requested = settings.evaluation.tasks
    tasks: list[Task] = []
    for task_class in _TASK_CLASSES:
        missing_setting = task_class.missing_setting(evaluator)  # Such as "events.basket", or None.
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
        tasks.append(task_class(evaluator))  # Builds the task's cases and hits from the test events.
    return [task for task in tasks if task.hits.count() > 0]


def is_session_log(evaluator: Evaluator) -> bool:
    """Say whether so few test users had an event in training that users' lists cannot judge a model."""
    is_known = F.col(ITEM_COUNT) > 0  # The count is of the user's items in training.
    [shares] = evaluator.test_users.agg(F.avg(is_known.cast("int")).alias("known")).head(1)
    return evaluator.evaluation.candidates == "catalogue" and shares["known"] < _MIN_KNOWN_USER_SHARE


def audience_size(settings: Settings) -> int:
    """Return how many users a backtest lists for each item: `output.audience_size`, or else the default."""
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
    """Swap the two columns, so that the metrics of users' lists of items apply to items' lists of users."""
    return rows.withColumns({USER: F.col(ITEM), ITEM: F.col(USER)})
