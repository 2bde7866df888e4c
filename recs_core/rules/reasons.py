"""Giving only reasons that can be printed."""

from pydantic import Field

from recs_core.kernels import Catalogue, Constraints
from recs_core.rules.rule import Rule


class StrongReasons(Rule):
    """`because` names an item only if its link to the listed one is strong enough."""

    weakest: float = Field(0.2, ge=0, le=1, alias="output.min_because_strength")
    """`because` is null unless an item has [a link this strong](rules.md#reasons), from 0 to 1."""

    def on_constraints(self, constraints: Constraints, catalogue: Catalogue) -> Constraints:
        return constraints._replace(weakest_reason=float(self.weakest))
