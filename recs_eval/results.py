"""What comes of a backtest."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from recs_core.config.evaluation import PRESENT
from recs_core.config.periods import Period
from recs_core.config.settings import Settings
from recs_core.tables.audiences import DEFAULT_AUDIENCE_SIZE
from recs_eval.comparison import MAIN_MODELS, Comparison
from recs_eval.examples import Example, Favourite


class VarietyPoint(NamedTuple):
    """What a value of `output.variety` gives."""

    variety: float
    ndcg: float
    coverage: float


@dataclass
class Results:
    """All that a backtest has found."""

    settings: Settings
    periods: list[tuple[Period, str]] = field(default_factory=list)  # Trained through, and tested on.
    metrics: list[dict[str, Any]] = field(default_factory=list)
    is_of_sessions: bool = False  # Hardly a tested user was known.
    judged_by: str = "all"  # The segment that the comparisons go by.
    comparisons: list[Comparison] = field(default_factory=list)
    against_incumbent: list[Comparison] = field(default_factory=list)
    fixed_blends: dict[str, list[float]] = field(default_factory=dict)  # A model's NDCG in each period.
    # The rest is of the last period.
    counts: dict[str, int] = field(default_factory=dict)
    rejected: dict[str, int] = field(default_factory=dict)
    without: dict[str, dict[str, float]] = field(default_factory=dict)  # A model's NDCG, less each part.
    rankers: dict[str, dict[str, Any]] = field(default_factory=dict)  # A model's verdict, as in a manifest.
    variants: dict[str, str] = field(default_factory=dict)  # What was picked for a baseline.
    objectives: dict[str, list[float]] = field(default_factory=dict)  # A model's, after each round.
    examples: list[Example] = field(default_factory=list)
    favourites: dict[str, list[Favourite]] = field(default_factory=dict)
    varieties: list[VarietyPoint] = field(default_factory=list)  # Of the first model that is shown.
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def incumbent(self) -> str | None:
        """What a team would replace: its present system, or else ALS."""
        judged = [x for x in self.settings.evaluation.compared if x != PRESENT or self.judged_by == "all"]
        return next((name for name in (PRESENT, "als") if name in judged), None)

    @property
    def shown(self) -> list[str]:
        """The two models whose lists stand side by side."""
        names = self.settings.evaluation.compared
        ours = [name for name in names if name in MAIN_MODELS]
        return list(dict.fromkeys([*ours[:1], self.incumbent or names[0], *names]))[:2]

    def length_of(self, segment: str) -> int:
        is_of_items = segment == "audiences"
        return (
            self.settings.output.audience_size or DEFAULT_AUDIENCE_SIZE
            if is_of_items
            else self.settings.evaluation.headline_k
        )

    def models_in(self, segment: str) -> list[str]:
        """List what was measured in a segment, best first."""
        names = dict.fromkeys(row["model"] for row in self.metrics if row["segment"] == segment)
        return sorted(names, key=lambda name: -(self.value(name, "ndcg", segment) or 0))

    def value(
        self, model: str, metric: str, segment: str = "all", period: str | None = None, k: int | None = None
    ) -> float | None:
        """Look up a metric of one period, or else its mean over all of them, weighted by their users."""
        wanted = (model, segment, k or self.length_of(segment))
        rows = [row for row in self.metrics if (row["model"], row["segment"], row["k"]) == wanted]
        rows = [row for row in rows if period in (None, row["period"])]
        users = {row["period"]: row["value"] for row in rows if row["metric"] == "users"}
        values = [(row["value"], users[row["period"]]) for row in rows if row["metric"] == metric]
        return sum(value * count for value, count in values) / sum(users.values()) if values else None

    def fixed_ndcg(self, model: str) -> float | None:
        """Return a model's NDCG with its fixed blend, unless that is what it served in every period."""
        labels = [period.label for period, _ in self.periods]
        found = self.fixed_blends.get(model)
        if found in (None, [self.value(model, "ndcg", period=label) for label in labels]):
            return None
        return float(np.average(found, weights=[self.value(model, "users", period=x) or 0 for x in labels]))  # type: ignore[arg-type]

    def users_tested(self, segment: str) -> float:
        """Count the users of a segment, once for each period."""
        model = next(iter(self.models_in(segment)), "")
        return sum(self.value(model, "users", segment, period.label) or 0 for period, _ in self.periods)
