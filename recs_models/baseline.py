"""The short way to a model: fit a `DenseScorer`, and get saving and loading with it."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np

from recs_core.config.settings import Settings
from recs_core.dataset.dataset import Dataset
from recs_core.model import Model, ModelTables, StoredModel
from recs_core.numerics.arrow import matrix_table, table_matrix
from recs_core.numerics.users import Users
from recs_core.spark.blocks import Blocks
from recs_models.dense import DenseScorer

Variant = dict[str, Any]  # Keyword arguments for a baseline's `fit`.


@dataclass(frozen=True, kw_only=True)
class Baseline(Model):
    """A model whose whole state is its scorer's arrays, each of which is saved as a table of its name."""

    scorer_class: ClassVar[type[DenseScorer]]
    scorer: DenseScorer

    @classmethod
    def variants(cls, settings: Settings) -> dict[str, Variant]:
        """List the fits to try, by their descriptions. A backtest takes the best on the last period."""
        return {}

    @classmethod
    def from_scorer(
        cls,
        scorer: DenseScorer,
        data: Dataset,
        users: Blocks[Users] | None = None,
        trend_days: float = np.inf,
    ) -> Self:
        """Finish a fit. By default the users are folded in, and ties go to the item with more users."""
        if users is None:
            broadcast = data.backend.broadcast(scorer)
            users = data.users.zip_with(
                data.events, lambda block, events: broadcast.value.fold_in(block, events)
            )
        return cls(scorer=scorer, catalogue=data.catalogue, users=users, trend=data.trend(trend_days))

    def save(self, loadable: bool) -> ModelTables:
        if not loadable:
            return ModelTables({})
        tables = {f"model/{name}": matrix_table(matrix) for name, matrix in vars(self.scorer).items()}
        return ModelTables(
            tables, item_columns={}, user_columns=["interactions", *self.scorer.empty_user_vectors()]
        )

    @classmethod
    def load(cls, stored: StoredModel) -> Self:
        matrices = [
            table_matrix(stored.entry.read(f"model/{field.name}")) for field in fields(cls.scorer_class)
        ]
        return cls(
            scorer=cls.scorer_class(*matrices),
            catalogue=stored.catalogue,
            users=stored.users,
            trend=stored.trend,
        )
