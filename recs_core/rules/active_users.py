"""Spending nothing on dormant users."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from pydantic import Field

from recs_core.config import Config, Days
from recs_core.kernels import Catalogue, EventBlock, Users
from recs_core.rules.rule import Rule


class ActiveUsers(Rule):
    """A user whose events are all old gets a list only when it is asked for."""

    days: Days | None = Field(None, alias="output.active_days")
    """Serve only users with an event this recently, and new ones."""

    def check(self, settings: Config) -> None:
        if self.days and not settings.events.time:
            raise ValueError("output.active_days needs events.time")

    def on_users(self, users: Users, events: EventBlock, listed: pa.Table, catalogue: Catalogue) -> Users:
        if not self.days:
            return users
        recent = np.bincount(events.owners[events.within(self.days)], minlength=len(users))
        return replace(users, served=users.served & ((recent > 0) | ~events.has_events))
