"""`output.exclude_seen`: lists leave out what their user has had."""

from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from recs_core.config.settings import Settings
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.events import EventBlock
from recs_core.numerics.users import Users
from recs_core.rules.rule import Rule


@dataclass(frozen=True)
class SeenItems(Rule):
    """A seen item is excluded from its user's list."""

    days: float | None  # For how long. None is for good.

    @classmethod
    def from_settings(cls, settings: Settings) -> Self | None:
        """Return the rule that leaves out what a user has had, or None if `output.exclude_seen` is off.

        An item stays out for `output.exclude_seen_days`, or for good if that is None.
        """
        return cls(settings.output.exclude_seen_days) if settings.output.exclude_seen else None

    def on_users(self, users: Users, events: EventBlock, listed: pa.Table, catalogue: Catalogue) -> Users:
        """Exclude from each user's list the items that they have seen in the last `days`, or ever for None.

        `events.seen` marks the events that count as seeing an item, such as purchases and not views.
        """
        hides_its_item = events.seen & events.within(self.days)
        return users.excluding(events.user_rows[hides_its_item], events.items[hides_its_item])
