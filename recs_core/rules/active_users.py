"""`output.active_days`: no work is spent on dormant users."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from recs_core.config.settings import Settings
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.events import EventBlock
from recs_core.numerics.users import Users
from recs_core.rules.rule import Rule


@dataclass(frozen=True)
class ActiveUsers(Rule):
    """A user whose events are all old gets a list only when a program asks for it."""

    days: float

    @classmethod
    def from_settings(cls, settings: Settings) -> Self | None:
        """Return the rule that makes no lists for dormant users, or None without `output.active_days`."""
        days = settings.output.active_days
        return cls(days) if days else None

    def on_users(self, users: Users, events: EventBlock, listed: pa.Table, catalogue: Catalogue) -> Users:
        """Stop serving the users whose events are all at least `days` older than the log's latest event.

        A user who is not served gets a list only when asked for by id. A user without events stays served.
        """
        recent_events = np.bincount(events.user_rows[events.within(self.days)], minlength=len(users))
        is_active_or_new = (recent_events > 0) | ~events.has_events
        return replace(users, served=users.served & is_active_or_new)
