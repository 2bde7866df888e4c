"""The result of ingest, and what every model is fitted on."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import ID, LABEL
from recs_core.config.periods import Period
from recs_core.config.settings import Settings
from recs_core.console import StepTimer
from recs_core.guard.calendar import DailyCounts
from recs_core.inputs.id_sets import IdSet
from recs_core.inputs.id_tables import IdColumns
from recs_core.inputs.row_counts import RowCounts
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.events import EventBlock, as_trend, recent_users
from recs_core.numerics.item_index import ItemIndex
from recs_core.numerics.profiles import Profiles
from recs_core.numerics.users import Users
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import Blocks


@dataclass(frozen=True)
class Dataset:
    """The log up to a period's end. `events` and `users` hold the same users in the same rows."""

    settings: Settings
    timer: StepTimer
    period: Period
    first: int  # The time of the first event in the blocks.
    latest: int  # The time of the latest event.
    ids: IdColumns
    catalogue: Catalogue  # Its index numbers the items in `events` and `users`.
    events: Blocks[EventBlock]
    users: Blocks[Users]
    user_profiles: Profiles
    item_profiles: Profiles
    kinds: tuple[str, ...]  # The values of `events.kind` in the blocks, sorted.
    requests: DataFrame | None  # Rows of user and context, each of which gets a list of its own.
    absent_users: tuple[IdSet, ...]  # The forgotten and the left-out users, whom no table may name.

    # The rest describes the input, for the console, the manifest and the guard.
    labelled_users: DataFrame | None  # id and label, if `users.label` is set.
    counts: dict[str, int]  # Of events, users, items and perhaps blocked pairs.
    by_day: DailyCounts  # Of the events.
    served_count: int  # The users who are to get a list.
    # Of the users table, the items table and the blocked pairs, by config section.
    table_rows: dict[str, int]
    is_respelled: bool  # Whether some ids were written in several ways, such as 007 and 7.
    rejected: DataFrame | None
    rejected_counts: dict[str, int]  # By table and reason.
    row_counts: RowCounts
    # Whether the blocks have only some users, as in an update. The catalogue and the counts are the log's.
    is_partial: bool = False
    # The `Model.choices` of a fit on a training split of this log, which the whole log's fit may take over.
    earlier_choices: Mapping[str, Any] = field(default_factory=dict)
    recent_users_cache: dict[float, np.ndarray] = field(default_factory=dict)  # By half-life.

    @property
    def backend(self) -> Backend:
        return self.events.backend

    def for_one_fit(self, settings: Settings | None = None) -> "Dataset":
        """Return the same data for a temporary fit, such as the ranker's on a training split or a backtest's.

        That fit prints no steps, and has a backend of its own. Releasing that backend frees what the fit has
        cached, and keeps the data.
        """
        return self.on(self.backend.child(), settings or self.settings)

    def on(self, backend: Backend, settings: Settings) -> "Dataset":
        """Return the same data for work that prints no steps, and whose caches and files `backend` owns."""
        return replace(
            self,
            settings=settings,
            timer=StepTimer(backend.spark, logging.DEBUG),
            events=replace(self.events, backend=backend),
            users=replace(self.users, backend=backend),
        )

    def events_in(self, index: ItemIndex) -> Blocks[EventBlock]:
        """Return the events with their items numbered as `index` does, such as in a model's order."""
        mapping = self.backend.broadcast(self.catalogue.index.mapping_to(index))
        return self.events.map(lambda events: events.reindexed(mapping.value))

    def trend(self, half_life_days: float) -> np.ndarray:
        """Measure how many users have had each item lately, scaled so that the top item has 1.

        Ages run back from the latest event. After the scaling, that equals counting from the period's end,
        and early in a long period nothing underflows.
        """
        return as_trend(self.recent_users(half_life_days))

    def recent_users(self, half_life_days: float) -> np.ndarray:
        """Count each item's users, each weighted by the age of their latest event on the item."""
        assert not self.is_partial
        if half_life_days not in self.recent_users_cache:
            by_block = self.events.map(lambda events: recent_users(events, half_life_days))
            self.recent_users_cache[half_life_days] = by_block.sum((len(self.catalogue),))
        return self.recent_users_cache[half_life_days]

    def user_labels(self, users: list) -> list[str]:
        """Look up the `users.label` of a few ids: names to display. A user without one is shown by id."""
        labels = {}
        if self.labelled_users is not None:
            rows = self.labelled_users.where(F.col(ID).isin(users)).collect()
            labels = {row[ID]: row[LABEL] for row in rows}
        return [labels.get(user) or str(user) for user in users]
