"""What every model is fitted on: the log up to a period's end, packed into blocks of users."""

from dataclasses import dataclass, field, replace

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import ID, LABEL
from recs_core.config import Config, Period
from recs_core.console import Steps
from recs_core.data.id_tables import IdColumns
from recs_core.data.tally import Tally
from recs_core.engine import Backend, Blocks
from recs_core.kernels import Catalogue, EventBlock, Profiles, Users
from recs_core.kernels.events import recent_users


@dataclass(frozen=True)
class Dataset:
    """The encoded input. `events` and `users` hold the same users, block by block and row by row."""

    settings: Config
    steps: Steps
    period: Period
    latest: int  # The time of the latest event.
    ids: IdColumns
    catalogue: Catalogue
    events: Blocks[EventBlock]
    users: Blocks[Users]
    user_profiles: Profiles
    item_profiles: Profiles
    labelled_users: DataFrame | None
    counts: dict[str, int]
    sizes: dict[str, int]  # What the guard watches.
    rejected: DataFrame | None
    rejected_counts: dict[str, int]
    tally: Tally
    trends: dict[float, np.ndarray] = field(default_factory=dict)  # Those that have been computed.

    @property
    def backend(self) -> Backend:
        return self.events.backend

    def for_one_fit(self, settings: Config, steps: Steps) -> "Dataset":
        """Return the same data on a back end of its own, whose release frees a fit and keeps the data."""
        backend = self.backend.child()
        events, users = replace(self.events, backend=backend), replace(self.users, backend=backend)
        return replace(self, settings=settings, steps=steps, events=events, users=users)

    def trend(self, half_life_days: float) -> np.ndarray:
        """Measure how many users have had each item lately, with 1 for the top item.

        Ages run back from the latest event, not from the period's end. The division makes that the same
        thing, and early in a long period nothing underflows.
        """
        if half_life_days not in self.trends:
            by_block = self.events.map(lambda block: recent_users(block, half_life_days))
            sums = by_block.sum((len(self.catalogue),))
            self.trends[half_life_days] = (sums / (sums.max() or 1)).astype(np.float32)
        return self.trends[half_life_days]

    def user_labels(self, users: list) -> list[str]:
        found = (
            [] if self.labelled_users is None else self.labelled_users.where(F.col(ID).isin(users)).collect()
        )
        labels = {row[ID]: row[LABEL] for row in found}
        return [labels.get(user) or str(user) for user in users]
