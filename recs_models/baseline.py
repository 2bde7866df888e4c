"""The base class of a simple model, which needs only a `fit` that makes a `DenseScorer`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np

from recs_core.dataset.dataset import Dataset
from recs_core.model import Model, ModelTables, StoredModel
from recs_core.numerics.arrow import matrix_table, table_matrix
from recs_core.numerics.events import EventBlock
from recs_core.numerics.users import Users
from recs_core.spark.blocks import Blocks
from recs_models.dense import DenseScorer

Variant = dict[str, Any]  # Keyword arguments for a baseline's `fit`.


@dataclass(frozen=True, kw_only=True)
class Baseline(Model):
    """A model whose whole state is its scorer's arrays, each of which is saved as a table of its name."""

    scorer_class: ClassVar[type[DenseScorer]]
    # On a small log, its variant is picked on up to so many periods. Only a cheap fit can afford several.
    picking_periods: ClassVar[int] = 1
    scorer: DenseScorer

    @classmethod
    def variants(cls, data: Dataset) -> dict[str, Variant]:
        """Return the sets of keyword arguments to try in `fit`, by their descriptions. By default, none.

        A backtest picks the best of them on the last periods of training.
        """
        return {}

    @classmethod
    def fit_variants(cls, data: Dataset, variants: Iterable[Variant]) -> Iterator[Self]:
        """Fit each of these variants, and free it once the next is asked for.

        A baseline whose variants share most of their work overrides this.
        """
        for variant in variants:
            own_data = data.for_one_fit()
            with own_data.backend:
                yield cls.fit(own_data, **variant)

    @classmethod
    def from_scorer(
        cls,
        scorer: DenseScorer,
        data: Dataset,
        users: Blocks[Users] | None = None,
        trend_half_life_days: float = np.inf,
    ) -> Self:
        """Make the fitted model from its scorer. Without `users`, the dataset's users are folded in.

        The trend breaks ties between scores. By default it has no decay, so the item with more users wins.
        """
        if users is None:
            broadcast = data.backend.broadcast(scorer)

            def fold_in(block: Users, events: EventBlock) -> Users:
                return broadcast.value.fold_in(block, events)

            users = data.users.zip_with(data.events, fold_in)
        trend = data.trend(trend_half_life_days)
        return cls(scorer=scorer, catalogue=data.catalogue, users=users, trend=trend)

    def save(self, loadable: bool) -> ModelTables:
        """Return the tables that `load` needs: one for each of the scorer's arrays, under its field's name.

        A baseline never starts warm, so a run that need not be loadable keeps nothing.
        """
        if not loadable:
            return ModelTables({})
        tables = {f"model/{name}": matrix_table(matrix) for name, matrix in vars(self.scorer).items()}
        # What the pipeline stores of each user in `model/users`: their row of weights by item, and any
        # vectors that the scorer has for them.
        user_columns = ["interactions", *self.scorer.empty_user_vectors()]
        # {} has the pipeline write `model/items` with no columns of ours. None would leave out that table and
        # `model/users`.
        return ModelTables(tables, item_columns={}, user_columns=user_columns)

    @classmethod
    def load(cls, stored: StoredModel) -> Self:
        """Restore a saved baseline. Each field of its scorer is read from the table of that name."""
        tables = [stored.entry.read(f"model/{field.name}") for field in fields(cls.scorer_class)]
        scorer = cls.scorer_class(*map(table_matrix, tables))
        return cls(scorer=scorer, catalogue=stored.catalogue, users=stored.users, trend=stored.trend)
