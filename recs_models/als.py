"""MLlib's ALS as a baseline, on the same pairs' weights as our models, without decay."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyspark.errors import IllegalArgumentException
from pyspark.sql import SparkSession

from recs_core.columns import USER
from recs_core.config.settings import Settings
from recs_core.dataset.dataset import Dataset
from recs_core.errors import InputError, first_line, suggestion
from recs_core.numerics.arrow import as_matrix
from recs_core.numerics.events import EventBlock, decayed_matrix
from recs_core.numerics.users import Users
from recs_core.runs.warm_start import PreviousRun
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import Blocks
from recs_core.spark.gateway import SPARK_ERRORS
from recs_core.spark.runtimes import to_arrow
from recs_models.baseline import Baseline, Variant
from recs_models.dense import DenseScorer

_COLUMNS = {"userCol": "number", "itemCol": "position", "ratingCol": "value"}
_ALPHAS = (10, 1)


@dataclass(frozen=True)
class AlsScorer(DenseScorer):
    """The items' factors, and their popularity for a user of whom nothing is known."""

    factors: np.ndarray
    popularity: np.ndarray

    def scores(self, users: Users) -> np.ndarray:
        vectors = users.vectors["vector"].copy()
        if (is_unfitted := ~vectors.any(axis=1) & users.interactions.filled).any():
            own = users.interactions.take(is_unfitted).scipy() @ self.factors
            vectors[is_unfitted] = own @ np.linalg.pinv(self.factors.T @ self.factors)  # Least squares.
        return np.where(vectors.any(axis=1, keepdims=True), vectors @ self.factors.T, self.popularity)

    def fold_in(self, users: Users, events: EventBlock) -> Users:
        no_vectors = {"vector": np.zeros((len(users), self.factors.shape[1]), np.float32)}
        return replace(super().fold_in(users, events), vectors=no_vectors)

    def empty_user_vectors(self) -> dict[str, np.ndarray]:
        return {"vector": self.factors[:0]}


class Als(Baseline):
    """MLlib's own fit, whose factors are then served under the same rules as every other model's."""

    name = "als"
    title = "MLlib’s ALS"
    scorer_class = AlsScorer

    @classmethod
    def fit(cls, data: Dataset, previous: PreviousRun | None = None, alpha: float = _ALPHAS[0]) -> Self:
        scorer, users = _fit_mllib(data, alpha)
        return cls.from_scorer(scorer, data, users)

    @classmethod
    def variants(cls, settings: Settings) -> dict[str, Variant]:
        if not estimator(settings).getImplicitPrefs() or "alpha" in settings.evaluation.als:
            return {}
        return {f"alpha {alpha}": {"alpha": alpha} for alpha in _ALPHAS}

    @classmethod
    def check(cls, settings: Settings) -> None:
        estimator(settings)


def _fit_mllib(data: Dataset, alpha: float) -> tuple[AlsScorer, Blocks[Users] | None]:
    als, blocks = estimator(data.settings, alpha), data.events.count
    repeats, rank = None if als.getImplicitPrefs() else "latest", als.getRank()
    if not data.trend(np.inf).any():  # Without a weight above zero, MLlib's equations are singular.
        return AlsScorer(np.zeros((len(data.catalogue), rank), np.float32), data.trend(np.inf)), None

    def ratings(numbered: tuple[int, EventBlock]) -> list[pa.RecordBatch]:
        """Number row r of block b as r · blocks + b, since MLlib takes only integer ids."""
        pairs = decayed_matrix(numbered[1], np.inf, repeats=repeats)  # type: ignore[arg-type]
        columns = [pairs.rows * blocks + numbered[0], pairs.indices, pairs.values]
        return pa.table(columns, list(_COLUMNS.values())).to_batches(65_536)

    def to_own_blocks(found: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        return enumerate(found.filter(found["id"].to_numpy() % blocks == block) for block in range(blocks))

    def with_vectors(block: tuple[Users, Iterable[pa.Table]]) -> Users:
        users, found = block[0] or nobody, pa.concat_tables(block[1])
        return replace(users, vectors={"vector": _matrix(found, len(users), rank, blocks)})

    # Cached, since MLlib first peeks at one row, and a Python worker that is cut short prints a stack trace.
    rows = data.events.numbered().to_rows(ratings, "number int, position int, value float")
    rows, uncache = data.backend.cache(rows, "pairs for ALS")
    with _blaming_settings(IllegalArgumentException):  # Spark Connect checks their ranges only now.
        fitted = als.fit(rows)
    uncache()
    scorer = AlsScorer(_matrix(to_arrow(fitted.itemFactors), len(data.catalogue), rank), data.trend(np.inf))
    nobody = Users.unknown(data.ids.array(USER, []), *data.catalogue.markets.shape)
    vectors = Blocks.from_rows(data.backend, fitted.userFactors, "id", blocks).shuffle(blocks, to_own_blocks)
    return scorer, data.users.zip(vectors).map(with_vectors)


def estimator(settings: Settings, alpha: float = _ALPHAS[0]) -> Any:
    from pyspark.ml.recommendation import ALS  # It is slow to import, and only a backtest needs it.

    given, als = settings.evaluation.als, ALS()
    names = [parameter.name for parameter in als.params if not parameter.name.endswith("Col")]
    for name in given.keys() - names:
        raise InputError(f"Unknown setting evaluation.als.{name}. {suggestion(name, names)}")
    blocks = Backend(SparkSession.active()).parallelism
    usual: dict[str, float] = {
        "rank": 64,
        "maxIter": 10,
        "seed": settings.seed,
        "numUserBlocks": blocks,
        "numItemBlocks": blocks,
    }
    usual |= {"implicitPrefs": settings.evaluation.candidates == "catalogue", "alpha": alpha}
    with _blaming_settings(TypeError, *SPARK_ERRORS):
        als.setParams(**_COLUMNS, **(usual | given))  # type: ignore[arg-type]
        als.write()  # Making a writer hands the parameters to the JVM, which checks their ranges.
    return als


@contextmanager
def _blaming_settings(*kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        raise InputError(f"Bad setting in evaluation.als: {first_line(error)}") from None


def _matrix(factors: pa.Table, height: int, rank: int, stride: int = 1) -> np.ndarray:
    matrix = np.zeros((height, rank), np.float32)
    matrix[factors["id"].to_numpy() // stride] = as_matrix(factors["features"], rank)
    return matrix
