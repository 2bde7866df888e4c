"""A shop's other jobs, each as cases to measure. A task's name is its `segment` in the metrics."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from recs_core.columns import BASKET, CONTEXT, ITEM, OTHER_ITEM, POSITION, RANK, TIME, USER, WEIGHT
from recs_core.config.settings import Settings
from recs_core.errors import InputError
from recs_core.pipeline.fitted import FittedModel
from recs_core.pipeline.recommend import recommend, recommend_for_baskets, recommend_in_contexts
from recs_core.spark.blocks import to_frame
from recs_core.tables.audiences import DEFAULT_AUDIENCE_SIZE, audiences
from recs_core.tables.bought_together import bought_together, shares_of_baskets
from recs_eval.evaluator import Evaluator
from recs_eval.metrics import list_metrics

NEXT_ITEM = "next_item"
_ITEMS_GIVEN, _MOST_OF_A_BASKET = 3, 5
_COUNTED_DAYS = 61
_KNOWN_SHARE = 0.05  # Of the tested users. A log with fewer is one of sessions.

Lists = Iterator[tuple[str, DataFrame]]  # Each with its name, and with the case in the column `user`.


class Task(NamedTuple):
    """Some cases with what was right for each, and the ways to make their lists."""

    name: str
    truth: DataFrame  # user, which holds the case, and item
    ks: list[int]
    of_model: Callable[[FittedModel], Lists] = lambda _: iter(())  # Named by what to add to the model's name.
    of_rivals: Callable[[FittedModel], Lists] = lambda _: iter(())  # Made once, with the help of any model.
    needs_basket_ranker: bool = False

    def metrics(self, lists: DataFrame) -> DataFrame:
        return list_metrics(lists, self.truth.withColumn("segment", F.lit(self.name)), self.ks)


def is_of_sessions(evaluator: Evaluator) -> bool:
    share = evaluator.users.agg(F.avg((F.col("items") > 0).cast("int"))).head(1)[0][0]
    return evaluator.evaluation.candidates == "catalogue" and share < _KNOWN_SHARE


def tasks_of(evaluator: Evaluator, settings: Settings, has_sessions: bool) -> list[Task]:
    """Make the tasks that the settings name, or else those that they and the log call for."""
    has_baskets, named = BASKET in evaluator.test.columns, settings.evaluation.tasks
    kinds = {  # How each is made, whether it is called for, and what it lacks.
        NEXT_ITEM: (_next_item, has_sessions, not settings.events.time and "events.time"),
        "rest_of_basket": (_rest_of_basket, True, not has_baskets and "events.basket"),
        "bought_together": (_bought_together, True, not has_baskets and "events.basket"),
        "audiences": (_audiences, settings.output.audience_size, None),
        "in_context": (_in_context, True, f"{CONTEXT}0" not in evaluator.test.columns and "events.context"),
    }
    tasks = []
    for name, (make, is_called_for, lacking) in kinds.items():
        if lacking and name in (named or []):
            raise InputError(
                f"The task {name!r} in evaluation.tasks needs {lacking}, in the test's events too."
            )
        is_usual = is_called_for and not lacking and settings.evaluation.candidates == "catalogue"
        if is_usual if named is None else name in named:
            task = make(evaluator, name)
            tasks.append(task._replace(truth=evaluator.data.backend.cache(task.truth, name)[0]))
    return [task for task in tasks if task.truth.count()]


def _next_item(evaluator: Evaluator, name: str) -> Task:
    """Hide the last of a user's distinct test items, and give up to three before it, in order."""
    items = evaluator.test.where(F.col(WEIGHT) > 0).groupBy(USER, ITEM).agg(F.min(TIME).alias(TIME))
    session = Window.partitionBy(USER)
    back = F.row_number().over(session.orderBy(F.desc(TIME), F.xxhash64(USER, ITEM))) - 1
    items = items.withColumn("back", back).withColumn("most", F.max("back").over(session)).where("most > 0")
    given = items.where(F.col("back").between(1, _ITEMS_GIVEN))
    baskets = given.select(F.col(USER).alias(BASKET), ITEM, F.col(TIME).alias(POSITION))
    return Task(
        name,
        items.where("back = 0").select(USER, ITEM),
        evaluator.evaluation.k,
        _continuing(baskets),
        needs_basket_ranker=True,
    )


def _rest_of_basket(evaluator: Evaluator, name: str) -> Task:
    """Give half of a test basket, up to five items, and hide the others."""
    lines = _basket_lines(evaluator)
    is_given = F.col("place") <= F.least(F.floor(F.col("size") / 2), F.lit(_MOST_OF_A_BASKET))
    truth = lines.where(~is_given).select(F.col(BASKET).alias(USER), ITEM)
    return Task(
        name,
        truth,
        evaluator.evaluation.k,
        _continuing(lines.where(is_given).select(BASKET, ITEM)),
        needs_basket_ranker=True,
    )


def _bought_together(evaluator: Evaluator, name: str) -> Task:
    """Give each of up to five items of a test basket alone, and hide the others."""
    lines = _basket_lines(evaluator)
    asked = lines.where(F.col("place") <= _MOST_OF_A_BASKET).select(
        F.xxhash64(BASKET, ITEM).alias(USER), BASKET, F.col(ITEM).alias("given")
    )
    truth = asked.join(lines, BASKET, "inner").where(F.col(ITEM) != F.col("given")).select(USER, ITEM)

    def of_rivals(fitted: FittedModel) -> Lists:
        data = evaluator.data.for_one_fit(fitted.settings)
        counted = shares_of_baskets(
            data, lambda days, _: 1.0 * (days < _COUNTED_DAYS), np.ones(len(data.catalogue))
        )
        for rival, table in ((name, bought_together(data)), ("copurchase_count", counted)):
            rows = to_frame(data.backend, table).select(
                F.col(ITEM).alias("given"), F.col(OTHER_ITEM).alias(ITEM), RANK
            )
            yield rival, asked.join(rows, "given", "inner")

    return Task(name, truth, evaluator.evaluation.k, of_rivals=of_rivals)


def _audiences(evaluator: Evaluator, name: str) -> Task:
    """Find, for each item, the known users who choose it in the test."""
    size, ids = evaluator.data.settings.output.audience_size or DEFAULT_AUDIENCE_SIZE, evaluator.data.ids
    known = evaluator.pairs.join(evaluator.users.where("items > 0"), USER, "left_semi")
    known = known.join(evaluator.items.where("eligible"), ITEM, "left_semi")

    def by_item(pairs: DataFrame) -> DataFrame:
        return pairs.withColumns({USER: F.col(ITEM), ITEM: F.col(USER)})

    return Task(
        name,
        by_item(known),
        [size],
        of_model=lambda fitted: iter([("", by_item(audiences(fitted.model, fitted.scorer, ids, size)))]),
        of_rivals=lambda fitted: iter([("most_active", by_item(audiences(fitted.model, None, ids, size)))]),
    )


def _in_context(evaluator: Evaluator, name: str) -> Task:
    """Make a list for each user in each context in which they chose something."""
    names = evaluator.data.settings.events.named_contexts
    context = F.struct(*(F.col(f"{CONTEXT}{number}").alias(x) for number, x in enumerate(names)))
    hits = evaluator.test.join(evaluator.pairs, [USER, ITEM], "left_semi").select(
        USER, context.alias(CONTEXT), ITEM
    )
    requests, case = hits.select(USER, CONTEXT).distinct(), F.xxhash64(USER, F.to_json(CONTEXT))

    def of_model(fitted: FittedModel) -> Lists:
        fitted = evaluator.for_test_users(fitted)
        usual = requests.join(recommend(fitted), USER, "inner").withColumn(USER, case)
        if fitted.model.contexts:
            yield "", recommend_in_contexts(fitted, requests).withColumn(USER, case)
        yield "_without_context" * bool(fitted.model.contexts), usual

    return Task(name, hits.select(case.alias(USER), ITEM).distinct(), evaluator.evaluation.k, of_model)


def _basket_lines(evaluator: Evaluator) -> DataFrame:
    """Return basket, item, a random `place` and the `size`, for the test baskets of several items."""
    lines = evaluator.test.where(F.col(BASKET).isNotNull() & (F.col(WEIGHT) > 0))
    lines, basket = (
        lines.select(F.xxhash64(USER, BASKET).alias(BASKET), ITEM).distinct(),
        Window.partitionBy(BASKET),
    )
    place = F.row_number().over(basket.orderBy(F.xxhash64(BASKET, ITEM)))
    lines = lines.withColumns({"place": place, "size": F.count("*").over(basket)}).where("size > 1")
    return evaluator.data.backend.cache(lines, "test baskets")[0]


def _continuing(baskets: DataFrame) -> Callable[[FittedModel], Lists]:
    return lambda fitted: iter([("", recommend_for_baskets(fitted, baskets).withColumnRenamed(BASKET, USER))])
