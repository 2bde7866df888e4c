"""MLlib's ALS as a baseline, on the same pairs' weights as our models, without decay."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.errors import IllegalArgumentException
from pyspark.sql import SparkSession

from recs_core.columns import USER
from recs_core.config import Config
from recs_core.data import Dataset
from recs_core.engine import SPARK_ERRORS, Backend, Blocks, to_arrow
from recs_core.errors import InputError, choices, first_line
from recs_core.kernels import EventBlock, Users, as_matrix, decayed_matrix
from recs_core.model import Fitted, Model
from recs_core.ranking.dense import DenseScorer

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

    def blank_vectors(self) -> dict[str, np.ndarray]:
        return {"vector": self.factors[:0]}


def fit(data: Dataset, *_: object, alpha: float = _ALPHAS[0]) -> Fitted:
    als, blocks = estimator(data.settings, alpha), data.events.count
    repeats, rank = None if als.getImplicitPrefs() else "latest", als.getRank()
    if not data.trend(np.inf).any():  # Without a weight above zero, MLlib's equations are singular.
        return AlsScorer(np.zeros((len(data.catalogue), rank), np.float32), data.trend(np.inf)).fitted(data)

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
    nobody = Users.unknown(data.ids.array(USER, []), *data.catalogue.tags.shape)
    vectors = Blocks.from_rows(data.backend, fitted.userFactors, "id", blocks).shuffle(blocks, to_own_blocks)
    return scorer.fitted(data, data.users.zip(vectors).map(with_vectors))


def variants(settings: Config) -> dict[str, Callable[..., Fitted]]:
    is_open = estimator(settings).getImplicitPrefs() and "alpha" not in settings.value("evaluation.als")
    return {f"alpha {alpha}": partial(fit, alpha=alpha) for alpha in _ALPHAS if is_open}


def estimator(settings: Config, alpha: float = _ALPHAS[0]) -> Any:
    from pyspark.ml.recommendation import ALS  # It is slow to import, and only a backtest needs it.

    given, als = settings.value("evaluation.als"), ALS()
    names = [parameter.name for parameter in als.params if not parameter.name.endswith("Col")]
    for name in given.keys() - names:
        raise InputError(f"Unknown setting evaluation.als.{name}. {choices(name, names)}")
    blocks = Backend(SparkSession.active()).parallelism
    usual: dict[str, float] = {
        "rank": 64,
        "maxIter": 10,
        "seed": settings.seed,
        "numUserBlocks": blocks,
        "numItemBlocks": blocks,
    }
    usual |= {"implicitPrefs": settings.value("evaluation.candidates") == "catalogue", "alpha": alpha}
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


ALS = Model(name="als", title="MLlib’s ALS", check=estimator, fit=fit, load=AlsScorer.load, variants=variants)
