"""The rivals: popular, trending, biases and MLlib's ALS. They are served under our models' rules."""

from collections.abc import Iterable, Iterator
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
from recs_core.kernels import sparse
from recs_core.kernels.arrow import flatten, positions
from recs_core.kernels.blocks import EventBlock, pair_weights
from recs_core.kernels.lists import blank_lists, list_rows
from recs_core.kernels.top import Candidates, by_priority, select_rows
from recs_core.settings import FireSettings, Settings
from recs_core.spark.gateway import parallelism, pin, to_arrow
from recs_core.spark.shipping import Shipped
from recs_core.tables import list_schema, pair_schema
from recs_core.trend import trend
from recs_eval.exam import Exam, user_numbers

_BIAS_PASSES, _BIAS_PENALTY = 8, 3.0
_ALS_COLUMNS = {"userCol": "number", "itemCol": "position", "ratingCol": "value"}


@dataclass(frozen=True)
class _Items:
    ids: pa.Array
    candidates: Candidates
    scores: np.ndarray  # For a user without a vector.
    vectors: np.ndarray


@dataclass(frozen=True)
class Baseline:
    exam: Exam
    settings: Settings
    users: DataFrame  # The exam's, with a vector or a null.
    items: Shipped[_Items]

    def lists(self) -> DataFrame:
        shipped, output, data = self.items, self.settings.output, self.exam.data

        def rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            items = shipped.open()
            for batch in batches:
                for some in sparse.chunks(len(batch), (1 << 23) // len(items.ids)):
                    users = pa.Table.from_batches([batch[some]])
                    has_vector, vectors = _vectors(users, items)
                    scores = np.tile(items.scores, (len(users), 1))
                    scores[has_vector] = vectors[has_vector] @ items.vectors.T
                    owners, columns = flatten(users["seen"])
                    seen = sparse.from_entries(owners, columns.to_numpy(), 1, scores.shape)
                    best = blank_lists(len(users), min(output.top_n, len(items.ids)))
                    select_rows(
                        scores,
                        items.candidates,
                        seen if output.exclude_seen else sparse.empty(*scores.shape),
                        best,
                    )
                    cells = np.take_along_axis(scores, best, axis=1)
                    yield list_rows((USER, ITEM), batch[USER][some], best, items.ids, score=cells)

        return self.users.mapInArrow(rows, list_schema({USER: data.user_type, ITEM: data.item_type}))

    def scores(self) -> DataFrame:
        shipped = self.items

        def rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            items = shipped.open()
            for batch in batches:
                has_vector, vectors = _vectors(pa.Table.from_batches([batch]), items)
                places = positions(batch[ITEM], items.ids)
                scores = np.where(
                    has_vector, np.einsum("ij,ij->i", vectors, items.vectors[places]), items.scores[places]
                )
                yield pa.record_batch(
                    [batch[USER], batch[ITEM], pa.array(scores * (places >= 0))], [USER, ITEM, SCORE]
                )

        pairs = self.exam.pairs.join(self.users.select(USER, "vector"), USER, "inner")
        return pairs.mapInArrow(rows, pair_schema(self.exam.data))


def popular(exam: Exam, settings: Settings) -> Baseline:
    """By the number of users."""
    return _baseline(exam, settings, exam.popularity)


def trending(exam: Exam, settings: Settings) -> Baseline:
    """At the default half-life, so that tuning FIRE does not move its rival."""
    return _baseline(exam, settings, trend(exam.data, FireSettings().trend_half_life_days))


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
    repeats = settings.events.repeats if estimator.getImplicitPrefs() else None

    def ratings(numbered: tuple[int, EventBlock]) -> list[pa.RecordBatch]:
        block, shape = numbered[1], (len(numbered[1].users), numbered[1].catalogue_size)
        pairs = pair_weights(block.owners, block.items, block.weights, repeats or "latest", shape)
        columns = [user_numbers(*numbered, parts)[pairs.rows], pairs.columns, pairs.values]
        return pa.table(columns, list(_ALS_COLUMNS.values())).to_batches(65_536)

    # Pinned, since MLlib first peeks at one row, and a Python worker that is cut short prints a stack trace.
    rows = data.blocks.numbered().to_rows(ratings, "number int, position int, value float")
    rows, release = pin(rows, "pairs for ALS")
    fitted = estimator.fit(rows)
    release()
    found, vectors = to_arrow(fitted.itemFactors), np.zeros((len(data.catalogue), fitted.rank), np.float32)
    vectors[found["id"].to_numpy()] = flatten(found["features"])[1].to_numpy().reshape(-1, fitted.rank)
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
) -> Baseline:
    catalogue = exam.data.catalogue
    users = exam.users.withColumn("vector", F.lit(None).cast("array<float>")) if users is None else users
    vectors = np.zeros((len(scores), 0), np.float32) if vectors is None else vectors
    items = _Items(
        catalogue.ids, by_priority(catalogue.eligible, exam.popularity), scores.astype(np.float32), vectors
    )
    return Baseline(exam, settings, users, exam.data.blocks.ship(items))


def _vectors(users: pa.Table, items: _Items) -> tuple[np.ndarray, np.ndarray]:
    present = pc.is_valid(users["vector"]).to_numpy()
    vectors = np.zeros((len(users), items.vectors.shape[1]), np.float32)
    vectors[present] = flatten(users["vector"])[1].to_numpy().reshape(present.sum(), vectors.shape[1])
    return present, vectors
