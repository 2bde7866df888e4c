"""Not showing an item again so soon."""

from pydantic import Field

from recs_core.config import Config
from recs_core.rules.rule import Rule


class Rest(Rule):
    """What the last run of each of some earlier periods gave a user is barred from their list."""

    periods: int = Field(0, ge=0, le=100, alias="output.rest_periods")
    """Leave out [what the runs of this many earlier periods recommended](rules.md#not-again-so-soon)."""

    def check(self, settings: Config) -> None:
        if self.periods and not settings.events.time:
            raise ValueError("output.rest_periods needs events.time")

    def barred_periods(self) -> int:
        return self.periods
