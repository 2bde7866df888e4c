"""The interface of a model: fit or update it, recommend with its scorer, save it and load it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from recs_core.columns import ITEM
from recs_core.config.settings import Settings
from recs_core.config.sources import Source
from recs_core.dataset.dataset import Dataset
from recs_core.dataset.increment import Increment
from recs_core.dataset.packing import BLOCK_ROWS
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.events import EventBlock
from recs_core.numerics.users import Users
from recs_core.runs.stored_items import StoredItems
from recs_core.runs.warm_start import PreviousRun, RunInMemory
from recs_core.scorer import Scorer
from recs_core.spark.blocks import Blocks


class ModelTables(NamedTuple):
    """What a model saves. The pipeline adds `model/items` and `model/users`, which all models have."""

    tables: Mapping[str, DataFrame | pa.Table]  # The model's own, by their folders in the run.
    item_columns: Mapping[str, pa.Array | np.ndarray] | None = None  # None leaves out both shared tables.
    user_columns: Sequence[str] = ()  # "interactions", and keys of `Users.vectors`.


@dataclass(frozen=True)
class StoredModel(StoredItems):
    """A saved model as Spark loads it, with its users in blocks."""

    users: Blocks[Users]


@dataclass(frozen=True, kw_only=True)
class Model(ABC):
    """A kind of model is a subclass, and a fitted model is an instance of it.

    A model holds its mathematics alone. `recs_core.pipeline` adds the ranker and the rules to any model.
    """

    name: ClassVar[str]  # Of its section in the config, and of its folder in the output.
    title: ClassVar[str]
    uses_ranker: ClassVar[bool] = False  # A baseline does not, so that it is measured as it is.

    scorer: Scorer  # Makes the recommendations, on the workers.
    catalogue: Catalogue  # The items, in the order in which the scorer and `users` number them.
    users: Blocks[Users]  # The state of each user that the model was fitted on.
    trend: np.ndarray  # Each item's recent popularity. Of two equal scores, the higher trend wins.
    started_warm: bool = False

    @classmethod
    @abstractmethod
    def fit(cls, data: Dataset, previous: PreviousRun | None = None) -> Self:
        """Fit on a dataset. The model may start warm from an earlier period's run."""

    @abstractmethod
    def save(self, loadable: bool) -> ModelTables:
        """Return the tables that every run keeps, and if `loadable` also the rest of what `load` reads.

        Nothing is written here. The result has the model's own tables, and the columns that it adds to
        `model/items` and `model/users`, which the pipeline writes for any model.
        """

    @classmethod
    @abstractmethod
    def load(cls, stored: StoredModel) -> Self:
        """Restore the model from the tables of `save`.

        `stored` has the saved folder, and the settings, catalogue, users and trend, which are read already.
        """

    def choices(self) -> dict[str, Any]:
        """Return the settings that this fit searched for, if a fit on more of the same log can keep them."""
        return {}

    @classmethod
    def why_not_updated(cls, settings: Settings) -> str | None:
        """Say why every run with these settings must refit, or return None if it may `update` instead.

        A model that can be updated overrides this method and the next two.
        """
        return f"{cls.title} has no update"

    def save_for_update(self) -> ModelTables:
        """Return what `update` reads besides the tables that every run keeps. It has nothing by user."""
        raise NotImplementedError

    @classmethod
    def update(cls, previous: PreviousRun, item_table: pa.Table, increment: Increment) -> Self:
        """Bring the model of the `previous` run up to date. `item_table` is that run's `model/items`.

        The result's users are the dataset's as they came, and the pipeline then folds them in.
        """
        raise NotImplementedError

    def updated_in_memory(self, increment: Increment) -> Self:
        """Bring this model up to date, as the next run would if it had been stored, and fold in the users."""
        settings = increment.data.settings
        for_update = self.save_for_update()
        saved = {**self.save(loadable=False).tables, **for_update.tables}
        # The DataFrames have rows by user, which no update reads.
        tables = {name: table for name, table in saved.items() if isinstance(table, pa.Table)}
        rows = {name: len(table) for name, table in tables.items()}
        run = RunInMemory(tables, {"settings": settings.as_json(), "rows": rows, **self.manifest()})
        item_table = pa.table({ITEM: self.catalogue.ids, **(for_update.item_columns or {})})
        return self.update(PreviousRun(run, settings), item_table, increment).with_users_of(increment.data)

    def with_users_of(self, data: Dataset) -> Self:
        """Return the model with the dataset's users folded in, in place of those that it had."""
        broadcast = data.backend.broadcast(
            (self.scorer, data.catalogue.index.mapping_to(self.catalogue.index))
        )

        def fold_in(users: Users, events: EventBlock) -> Users:
            scorer, to_model_index = broadcast.value
            return scorer.fold_in(users.reindexed(to_model_index), events.reindexed(to_model_index))

        users = data.users.zip_with(data.events, fold_in).cache("folded users")
        return self.with_folded_users(users.computed())

    def with_folded_users(self, users: Blocks[Users]) -> Self:
        """Return the model with these users, whom its scorer has folded in block by block."""
        return replace(self, users=users)

    def manifest(self) -> dict[str, Any]:
        """Return the keys and values that the model adds to its run's manifest. By default there are none."""
        return {}

    def with_blend(self, settings: Settings, data: Dataset) -> Self:
        """Apply those of the model's settings that need no new fit. `data` is what it was fitted on.

        Those are the weights of the score's terms, which tuning can thus try cheaply. By default a model has
        none, and is returned as it is.
        """
        return self

    @property
    def contexts(self) -> dict[str, pa.Array]:
        """The values that the model has met of each of `events.context`. Empty if it ignores contexts."""
        return {}

    @property
    def default_context(self) -> dict[str, str | None]:
        """The value of each context column, such as the device, in a list that no request asks for.

        It is empty if the model ignores contexts.
        """
        return {}

    @classmethod  # noqa: B027  Most models accept any valid settings.
    def check(cls, settings: Settings) -> None:
        """Raise an `InputError`, before any work, if the model cannot be fitted with these settings."""

    @classmethod
    def why_not_ranked(cls, settings: Settings) -> str | None:
        """Say why no ranker may be put over the model with these settings, or return None if one may.

        A model objects if its scores have a meaning, such as predicted ratings, that the ranker's would lack.
        """
        return None

    @classmethod
    def requests_source(cls, settings: Settings) -> tuple[str, Source] | None:
        """Return the setting's key and the table of users and contexts that a job makes lists for, if any.

        The key names the table in messages. By default there is none, and each user gets one list.
        """
        return None

    @classmethod
    def block_rows(cls, settings: Settings) -> int:
        """Say how many events a block of users may hold, for the fit to stay within a worker's memory."""
        return BLOCK_ROWS
