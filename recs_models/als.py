"""MLlib's ALS as a baseline, on the same pairs' weights as our models, without decay.

MLlib takes only integer ids. An item's is its index. The user in row r of block b has r · block_count + b.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
from pyspark.errors import IllegalArgumentException
from pyspark.sql import DataFrame, SparkSession

from recs_core.columns import USER
from recs_core.config.settings import Settings
from recs_core.config.sources import Repeats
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

if TYPE_CHECKING:
    from pyspark.ml.recommendation import ALS

_DEFAULT_ALPHA = 10
_ALPHAS = (_DEFAULT_ALPHA, 1)
_ROWS_PER_BATCH = 65_536


@dataclass(frozen=True)
class AlsScorer(DenseScorer):
    """Scores by the product of a user's and an item's factors. A user's are `Users.vectors["vector"]`."""

    factors: np.ndarray  # items × rank
    popularity: np.ndarray  # The scores for a user of whom nothing is known.

    def scores(self, users: Users) -> np.ndarray:
        """Return the products of the users' and the items' factors, as users × items.

        A user whose factors are all zero was not in the fit. They are solved from the user's interactions,
        and a user without any gets the items' popularity.
        """
        user_factors = users.vectors["vector"].copy()
        is_folded_in = ~user_factors.any(axis=1) & users.interactions.has_entries
        if is_folded_in.any():
            # Such a user has no factors from MLlib, and gets the least-squares fit of their interactions.
            projected = users.interactions.take(is_folded_in).scipy() @ self.factors
            user_factors[is_folded_in] = projected @ np.linalg.pinv(self.factors.T @ self.factors)
        has_factors = user_factors.any(axis=1, keepdims=True)
        return np.where(has_factors, user_factors @ self.factors.T, self.popularity)

    def fold_in(self, users: Users, events: EventBlock) -> Users:
        """Keep the users' interactions, with factors of zero, which `scores` then solves for."""
        _, rank = self.factors.shape
        zero_factors = np.zeros((len(users), rank), np.float32)
        return replace(super().fold_in(users, events), vectors={"vector": zero_factors})

    def empty_user_vectors(self) -> dict[str, np.ndarray]:
        """Return the users' factors with no rows, which shows their width and type."""
        return {"vector": self.factors[:0]}


class Als(Baseline):
    """MLlib's own fit, whose factors are then served under the same rules as every other model's."""

    name = "als"
    title = "MLlib’s ALS"
    scorer_class = AlsScorer

    @classmethod
    def fit(cls, data: Dataset, previous: PreviousRun | None = None, alpha: float = _DEFAULT_ALPHA) -> Self:
        """Fit MLlib's ALS on the pairs' weights, and wrap its factors so that our rules apply to its lists.

        `alpha` is MLlib's confidence in implicit feedback. `previous` is unused, since a baseline never
        starts warm.
        """
        estimator = _estimator(data.settings, alpha)
        rank = estimator.getRank()
        item_count = len(data.catalogue)
        popularity = data.trend(np.inf)  # The trend with no decay.
        if not popularity.any():  # Without a weight above zero, MLlib's equations are singular.
            return cls.from_scorer(AlsScorer(np.zeros((item_count, rank), np.float32), popularity), data)

        # Cached, since MLlib first peeks at one row, and a worker that is cut short prints a traceback.
        ratings, uncache = data.backend.cache(_ratings(data, estimator.getImplicitPrefs()), "pairs for ALS")
        with _as_bad_setting(IllegalArgumentException):  # Spark Connect checks the ranges only at the fit.
            fitted = estimator.fit(ratings)
        uncache()

        scorer = AlsScorer(_factor_matrix(to_arrow(fitted.itemFactors), item_count, rank), popularity)
        return cls.from_scorer(scorer, data, _users_with_factors(data, fitted.userFactors, rank))

    @classmethod
    def variants(cls, data: Dataset) -> dict[str, Variant]:
        """Return the values of `alpha` that a backtest tries, as arguments of `fit` by their descriptions.

        There are none to try for explicit ratings, or if `evaluation.als` sets alpha.
        """
        settings = data.settings
        uses_alpha = _estimator(settings).getImplicitPrefs()
        if not uses_alpha or "alpha" in settings.evaluation.als:
            return {}
        return {f"alpha {alpha}": {"alpha": alpha} for alpha in _ALPHAS}

    @classmethod
    def check(cls, settings: Settings) -> None:
        """Raise an `InputError` if MLlib refuses a parameter in `evaluation.als`."""
        _estimator(settings)


def _estimator(settings: Settings, alpha: float = _DEFAULT_ALPHA) -> "ALS":
    """Make MLlib's estimator, with `evaluation.als` over our defaults. A bad setting is an `InputError`."""
    from pyspark.ml.recommendation import ALS  # It is slow to import, and only a backtest needs it.

    estimator = ALS()
    settable = [parameter.name for parameter in estimator.params if not parameter.name.endswith("Col")]
    for name in settings.evaluation.als:
        if name not in settable:
            raise InputError(f"Unknown setting evaluation.als.{name}. {suggestion(name, settable)}")

    parallelism = Backend(SparkSession.active()).parallelism
    defaults: dict[str, Any] = {
        "userCol": "user_number",
        "itemCol": "item_index",
        "ratingCol": "weight",
        "rank": 64,
        "maxIter": 10,
        "seed": settings.seed,
        "numUserBlocks": parallelism,
        "numItemBlocks": parallelism,
        # Ranking all items is implicit feedback. Ordering a user's rated items is explicit.
        "implicitPrefs": settings.evaluation.candidates == "catalogue",
        "alpha": alpha,
    }
    parameters: dict[str, Any] = defaults | settings.evaluation.als
    with _as_bad_setting(TypeError, *SPARK_ERRORS):
        estimator.setParams(**parameters)
        estimator.write()  # Making a writer hands the parameters to the JVM, which checks their ranges.
    return estimator


@contextmanager
def _as_bad_setting(*error_types: type[Exception]) -> Iterator[None]:
    """Report these errors of the block as a bad setting in `evaluation.als`."""
    try:
        yield
    except error_types as error:
        raise InputError(f"Bad setting in evaluation.als: {first_line(error)}") from None


def _ratings(data: Dataset, is_implicit: bool) -> DataFrame:
    """Return MLlib's input: a row for each pair of user and item, with integer ids and the pair's weight.

    MLlib takes only integer ids. An item's is its index, and the user in row r of block b gets r ·
    block_count + b.
    """
    block_count = data.events.count
    # How a pair's events combine. None is as `events.repeats` says.
    repeats: Repeats | None = None if is_implicit else "latest"  # A later rating replaces an earlier one.

    def rows_of(numbered_block: tuple[int, EventBlock]) -> list[pa.RecordBatch]:
        block_number, events = numbered_block
        pairs = decayed_matrix(events, np.inf, repeats=repeats)  # An infinite half-life: no decay.
        columns = {
            "user_number": pairs.rows * block_count + block_number,
            "item_index": pairs.indices,
            "weight": pairs.values,
        }
        return pa.table(columns).to_batches(_ROWS_PER_BATCH)

    return data.events.numbered().to_rows(rows_of, "user_number int, item_index int, weight float")


def _users_with_factors(data: Dataset, user_factors: DataFrame, rank: int) -> Blocks[Users]:
    """Send MLlib's rows of `id` and `features` back to their users' blocks, as the users' vectors.

    The user in row r of block b has MLlib's id r · block_count + b. A user whom MLlib did not fit gets zeros.
    """
    block_count = data.events.count
    no_users = Users.unknown(data.ids.array(USER, []), *data.catalogue.markets.shape)

    def split_by_block(factors: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        block_numbers = factors["id"].to_numpy() % block_count
        for block_number in range(block_count):
            yield block_number, factors.filter(block_numbers == block_number)

    def with_factors(users: Users, received: Iterable[pa.Table]) -> Users:
        users = users or no_users  # A block that the log left empty has None.
        matrix = _factor_matrix(pa.concat_tables(received), len(users), rank, ids_per_row=block_count)
        return replace(users, vectors={"vector": matrix})

    factor_blocks = Blocks.from_rows(data.backend, user_factors, "id", block_count)
    return data.users.zip_with(factor_blocks.shuffle(block_count, split_by_block), with_factors)


def _factor_matrix(factors: pa.Table, row_count: int, rank: int, ids_per_row: int = 1) -> np.ndarray:
    """Put each of MLlib's `features` in the row `id` // `ids_per_row` of a matrix. Other rows are zero.

    An item's id is its row. A user's id is row · block count + block, so for users `ids_per_row` is the count
    of blocks.
    """
    matrix = np.zeros((row_count, rank), np.float32)
    matrix[factors["id"].to_numpy() // ids_per_row] = as_matrix(factors["features"], rank)
    return matrix
