"""The rivals: popular, trending, repeats, biases and MLlib's ALS. They are served under our models' rules."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.errors import PySparkException
from pyspark.ml.recommendation import ALS
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recs_core.columns import ITEM, SCORE, USER
from recs_core.errors import InputError, choices, first_line
from recs_core.kernels.arrow import as_matrix, flatten, positions
from recs_core.kernels.audience import Histories, audience_of
from recs_core.kernels.blocks import EventBlock, decayed_matrix, pair_weights
from recs_core.kernels.lists import blank_lists, list_rows
from recs_core.kernels.ranges import chunks
from recs_core.kernels.rules import Rules, select
from recs_core.settings import FireSettings, Settings
from recs_core.spark.gateway import parallelism, pin, to_arrow
from recs_core.spark.packed import Packed
from recs_core.spark.shipping import Shipped
from recs_core.tables import list_schema, pair_schema
from recs_core.trend import trend
from recs_eval.exam import Exam, user_numbers

_BIAS_PASSES, _BIAS_PENALTY = 8, 3.0
_REPEATS_HALF_LIFE_DAYS = 60
_ALS_COLUMNS = {"userCol": "number", "itemCol": "position", "ratingCol": "value"}


@dataclass(frozen=True)
class _Items:
    ids: pa.Array
    rules: Rules
    scores: np.ndarray  # For a user without a vector.
    vectors: np.ndarray
    own_first: bool  # Whether a user's own items go before all others.

    def score(self, block: Histories, vectors: pa.ChunkedArray) -> np.ndarray:
        scores, own = np.tile(self.scores, (len(vectors), 1)), block.weights
        if (present := pc.list_value_length(vectors).to_numpy() > 0).any():
            scores[present] = as_matrix(vectors.filter(present)) @ self.vectors.T
        if self.own_first:  # The others' scores are at most zero.
            is_own = own.values > 0
            scores[own.rows[is_own], own.columns[is_own]] = own.values[is_own]
        return scores


@dataclass(frozen=True)
class Baseline:
    exam: Exam
    settings: Settings
    users: DataFrame  # The exam's, with a vector or a null.
    items: Shipped[_Items]

    def lists(self) -> DataFrame:
        shipped, top_n, scope = self.items, self.settings.output.top_n, self.exam.data.scope

        def rows(task: tuple[Histories, pa.Table]) -> Iterator[pa.RecordBatch]:
            items = shipped.open()
            for _, block, scores in _scored(*task, items):
                best = blank_lists(len(scores), items.rules.longest(top_n))
                select(scores, items.rules, block.audience.access, best)
                cells = np.take_along_axis(scores, best, axis=1)
                yield list_rows((USER, ITEM), block.audience.users, best, items.ids, score=cells)

        schema = list_schema({USER: scope.user_type, ITEM: scope.item_type})
        return self._with_histories(self.users.select(USER, "vector")).to_rows(rows, schema)

    def scores(self) -> DataFrame:
        shipped = self.items

        def rows(task: tuple[Histories, pa.Table]) -> Iterator[pa.RecordBatch]:
            items = shipped.open()
            for asked, _, scores in _scored(*task, items):
                owners, wanted = flatten(asked[ITEM])
                places = positions(wanted, items.ids)
                columns = [asked[USER].take(owners), wanted, scores[owners, places] * (places >= 0)]
                yield from pa.table(columns, [USER, ITEM, SCORE]).to_batches()

        pairs = self.exam.pairs.groupBy(USER).agg(F.collect_list(ITEM).alias(ITEM))
        asked = self.users.select(USER, "vector").join(pairs, USER, "inner")
        return self._with_histories(asked).to_rows(rows, pair_schema(self.exam.data.scope))

    def _with_histories(self, asked: DataFrame) -> Packed[tuple[Histories, pa.Table]]:
        data, output = self.exam.data, self.settings.output
        period, now = data.period, data.latest
        blocks = data.blocks.map(
            lambda block: Histories(
                audience_of(block, output, now), decayed_matrix(block, period, "sum", _REPEATS_HALF_LIFE_DAYS)
            )
        )
        return blocks.with_rows(asked, USER, data.scope.nobody)


def _scored(
    block: Histories, asked: pa.Table, items: _Items
) -> Iterator[tuple[pa.Table, Histories, np.ndarray]]:
    for rows in chunks(len(asked), (1 << 23) // len(items.ids)):
        some = block.of(asked[USER][rows].combine_chunks())
        yield asked[rows], some, items.score(some, asked["vector"][rows])


def popular(exam: Exam, settings: Settings) -> Baseline:
    """By the number of users."""
    return _baseline(exam, settings, exam.popularity)


def trending(exam: Exam, settings: Settings) -> Baseline:
    """At the default half-life, so that tuning FIRE does not move its rival."""
    return _baseline(exam, settings, trend(exam.data, FireSettings().trend_half_life_days))


def repeats(exam: Exam, settings: Settings) -> Baseline:
    """What the user has had most, lately, and then the trending items."""
    return _baseline(
        exam, settings, trend(exam.data, FireSettings().trend_half_life_days) - 1, own_first=True
    )


def bias(exam: Exam, settings: Settings) -> Baseline:
    """A mean, a user's bias and an item's, by alternating ridge regression. The item's gives the order."""
    blocks, count = exam.data.blocks, len(exam.popularity)
    total, events = blocks.map(
        lambda block: np.array([block.weights.sum(dtype=float), len(block.weights)])
    ).sum((2,))
    mean, biases = total / events, np.zeros(count)
    for _ in range(_BIAS_PASSES):
        shipped = blocks.ship(biases)

        def residuals(block: EventBlock, shipped: Shipped[np.ndarray] = shipped) -> np.ndarray:
            owners, left = block.owners, block.weights - mean
            sums = np.bincount(owners, left - shipped.open()[block.items], len(block.users))
            left = left - (sums / (np.diff(block.starts) + _BIAS_PENALTY))[owners]
            return np.stack(
                [np.bincount(block.items, x, count) for x in (left, np.ones(len(left)))], axis=1, dtype=float
            )

        sums, raters = blocks.map(residuals).sum((count, 2)).T
        biases = sums / (raters + _BIAS_PENALTY)
    return _baseline(exam, settings, biases)


def als(exam: Exam, settings: Settings) -> Baseline:
    """On the same pairs' weights as our models, without decay. New users get the popular items."""
    data, estimator, parts = exam.data, als_estimator(settings), exam.data.blocks.parts
    merging = settings.events.repeats if estimator.getImplicitPrefs() else "latest"

    def ratings(numbered: tuple[int, EventBlock]) -> list[pa.RecordBatch]:
        block, shape = numbered[1], (len(numbered[1].users), numbered[1].catalogue_size)
        pairs = pair_weights(block.owners, block.items, block.weights, merging, shape)
        columns = [user_numbers(*numbered, parts)[pairs.rows], pairs.columns, pairs.values]
        return pa.table(columns, list(_ALS_COLUMNS.values())).to_batches(65_536)

    # Pinned, since MLlib first peeks at one row, and a Python worker that is cut short prints a stack trace.
    rows = data.blocks.numbered().to_rows(ratings, "number int, position int, value float")
    rows, release = pin(rows, "pairs for ALS")
    fitted = estimator.fit(rows)
    release()
    found, vectors = to_arrow(fitted.itemFactors), np.zeros((len(data.catalogue), fitted.rank), np.float32)
    vectors[found["id"].to_numpy()] = as_matrix(found["features"])
    users = exam.users.join(fitted.userFactors.toDF("number", "vector"), "number", "left")
    return _baseline(exam, settings, exam.popularity, users, vectors)


def als_estimator(settings: Settings) -> ALS:
    given, estimator = settings.evaluation.als, ALS()
    names = [parameter.name for parameter in estimator.params if not parameter.name.endswith("Col")]
    for name in given.keys() - names:
        raise InputError(f"Unknown setting evaluation.als.{name}. {choices(name, names)}")
    blocks = parallelism(SparkSession.active())
    usual = {
        "rank": 64,
        "maxIter": 10,
        "seed": settings.seed,
        "numUserBlocks": blocks,
        "numItemBlocks": blocks,
    }
    usual |= {"implicitPrefs": settings.evaluation.candidates == "catalogue", "alpha": 10}
    try:
        estimator.setParams(**_ALS_COLUMNS, **(usual | given))  # type: ignore[arg-type]
        estimator._transfer_params_to_java()  # The JVM checks their ranges.
    except (TypeError, PySparkException) as error:
        raise InputError(f"Bad setting in evaluation.als: {first_line(error)}") from None
    return estimator


def _baseline(
    exam: Exam,
    settings: Settings,
    scores: np.ndarray,
    users: DataFrame | None = None,
    vectors: np.ndarray | None = None,
    own_first: bool = False,
) -> Baseline:
    catalogue = exam.data.catalogue
    users = exam.users.withColumn("vector", F.lit(None).cast("array<float>")) if users is None else users
    vectors = np.zeros((len(scores), 0), np.float32) if vectors is None else vectors
    rules = catalogue.rules(exam.popularity, settings.output)
    items = _Items(catalogue.ids, rules, scores.astype(np.float32), vectors, own_first)
    return Baseline(exam, settings, users, exam.data.blocks.ship(items))
