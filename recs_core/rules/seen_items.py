"""Leaving out what a user has had."""

import pyarrow as pa
from pydantic import Field

from recs_core.config import Config, Days
from recs_core.kernels import Catalogue, EventBlock, Users
from recs_core.rules.rule import Rule


class SeenItems(Rule):
    """A seen item is barred from its user's list, for good or for some days."""

    exclude: bool = Field(True, alias="output.exclude_seen")
    """Leave out the items that a user has had."""
    days: Days | None = Field(None, alias="output.exclude_seen_days")
    """After this long, a seen item may come back."""

    def check(self, settings: Config) -> None:
        if self.days and not self.exclude:
            raise ValueError("output.exclude_seen_days needs exclude_seen = true; remove one of the two")
        if self.days and not settings.events.time:
            raise ValueError("output.exclude_seen_days needs events.time")

    def on_users(self, users: Users, events: EventBlock, listed: pa.Table, catalogue: Catalogue) -> Users:
        hides = events.seen & events.within(self.days) & self.exclude
        return users.barring(events.owners[hides], events.items[hides])


def allows_repeats(settings: Config) -> bool:
    """Say whether a list can hold an item that its user has had."""
    rule = SeenItems.of(settings)
    return not rule.exclude or bool(rule.days or settings.events.seen)
