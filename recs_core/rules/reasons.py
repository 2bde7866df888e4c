"""`output.min_because_strength`: a list gives only reasons that are fit to print."""

from dataclasses import dataclass
from typing import Self

from recs_core.config.settings import Settings
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.constraints import Constraints
from recs_core.rules.rule import Rule


@dataclass(frozen=True)
class StrongReasons(Rule):
    """`because` names an item only if its link to the listed item is strong enough."""

    min_strength: float

    @classmethod
    def from_settings(cls, settings: Settings) -> Self | None:
        """Return the rule, which is always on, that `because` names only a strongly enough linked item."""
        return cls(float(settings.output.min_because_strength))

    def on_constraints(self, constraints: Constraints, catalogue: Catalogue) -> Constraints:
        """Set the least cosine between a listed item and the user's own item that `because` may name."""
        return constraints._replace(min_reason_strength=self.min_strength)
