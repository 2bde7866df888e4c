"""The results of a backtest, and the ways in which the report and the benchmarks look them up."""

from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from recs_core.config.evaluation import PRESENT
from recs_core.config.periods import Period
from recs_core.config.settings import Settings
from recs_eval.columns import ALL_USERS, SEGMENT
from recs_eval.comparison import MAIN_MODELS, Comparison
from recs_eval.examples import ExampleUser, ListedItem, RecommendedItem
from recs_eval.tasks import Audiences, audience_size


class TestedPeriod(NamedTuple):
    """Where one split divides the log."""

    trained_through: Period
    tested_on: str


class VarietyPoint(NamedTuple):
    """A model's NDCG and coverage at one value of `output.variety`."""

    variety: float
    ndcg: float
    coverage: float


@dataclass
class Results:
    """All that a backtest has measured. A dict's keys are models' names, unless its comment names others."""

    settings: Settings
    seconds: dict[str, float] = field(default_factory=dict)  # By step.
    periods: list[TestedPeriod] = field(default_factory=list)
    # The rows of metrics.json: model, period, segment, metric, k and value.
    metrics: list[dict[str, Any]] = field(default_factory=list)
    is_session_log: bool = False  # Whether hardly any test user had an event in training.
    judged_by: str = ALL_USERS  # The segment that the comparisons go by.
    comparisons: list[Comparison] = field(default_factory=list)  # With the best baseline. Best model first.
    against_incumbent: list[Comparison] = field(default_factory=list)

    # These three have a value for each period.
    fixed_blend_ndcgs: dict[str, list[float]] = field(default_factory=dict)
    choices: dict[str, list[str]] = field(default_factory=dict)  # "ranker", "rule" or "fixed blend".
    variants: dict[str, list[str]] = field(default_factory=dict)  # The description of a baseline's variant.

    # The rest is of the last period.
    input_counts: dict[str, int] = field(default_factory=dict)  # Of events, users and items.
    rejected_counts: dict[str, int] = field(default_factory=dict)  # By table and reason.
    ranker_reports: dict[str, dict[str, Any]] = field(default_factory=dict)  # As a manifest's `ranker`.
    ablations: dict[str, dict[str, float]] = field(default_factory=dict)  # The NDCG without each part.
    objectives: dict[str, list[float]] = field(default_factory=dict)  # After each round of training.
    example_users: list[ExampleUser] = field(default_factory=list)
    example_lists: dict[str, dict[object, list[ListedItem]]] = field(default_factory=dict)  # Then by user id.
    most_recommended: dict[str, list[RecommendedItem]] = field(default_factory=dict)
    variety_curve: list[VarietyPoint] = field(default_factory=list)  # Of the first of `example_models`.

    @property
    def last_period(self) -> TestedPeriod:
        return self.periods[-1]

    @property
    def tested_on(self) -> list[str]:
        """What each split was tested on, such as a period's label, earliest first."""
        return [period.tested_on for period in self.periods]

    @property
    def models(self) -> list[str]:
        """The models that were compared, best first."""
        return [comparison.model for comparison in self.comparisons]

    @property
    def best_baseline(self) -> str | None:
        """The name of the baseline with the best NDCG, or None if no baseline was measured."""
        return self.comparisons[0].baseline  # Every comparison names the same one.

    @property
    def incumbent(self) -> str | None:
        """What a team would replace: its present system, or else ALS. None if neither is compared."""
        compared = self.settings.evaluation.compared
        # The present system has only users' lists, so it has no figure if a task decides the comparison.
        if PRESENT in compared and self.judged_by == ALL_USERS:
            return PRESENT
        return "als" if "als" in compared else None

    @property
    def example_models(self) -> list[str]:
        """The two models whose lists the report shows: where possible, a main model and the incumbent."""
        compared = self.settings.evaluation.compared
        preferred = [name for name in compared if name in MAIN_MODELS][:1]
        if self.incumbent:
            preferred.append(self.incumbent)
        others = [name for name in compared if name not in preferred]
        return [*preferred, *others][:2]

    def add_metrics(self, model: str, period: str, rows: list[dict[str, Any]]) -> None:
        """Add a model's rows of segment, metric, k and value, from the split trained through `period`."""
        self.metrics += [{"model": model, "period": period, **row} for row in rows]

    def headline_k(self, segment: str) -> int:
        """Return the list length at which a segment's metrics are reported.

        That is the one of `evaluation.k` nearest 10. An audience, an item's list of users, has its own size.
        """
        if segment == Audiences.name:
            return audience_size(self.settings)
        return self.settings.evaluation.headline_k

    def models_in(self, segment: str) -> list[str]:
        """List the models and baselines that were measured in a segment, best first."""
        names = dict.fromkeys(row["model"] for row in self.metrics if row[SEGMENT] == segment)
        return sorted(names, key=lambda name: -(self.value(name, "ndcg", segment) or 0))

    def value(
        self,
        model: str,
        metric: str,
        segment: str = ALL_USERS,
        period: str | None = None,
        k: int | None = None,
    ) -> float | None:
        """Look up a metric of one period, or else its mean over the periods, weighted by their users.

        `period` is the label of the last period of training. What was not measured gives None. By default,
        `k` is the length at which the segment is reported.
        """
        key = (model, segment, k or self.headline_k(segment))
        rows = [row for row in self.metrics if (row["model"], row[SEGMENT], row["k"]) == key]
        if period is not None:
            rows = [row for row in rows if row["period"] == period]
        # The metric "users" is the count of cases that a period's means are over.
        users_by_period = {row["period"]: row["value"] for row in rows if row["metric"] == "users"}
        weighted = [row["value"] * users_by_period[row["period"]] for row in rows if row["metric"] == metric]
        if not weighted:
            return None
        return sum(weighted) / sum(users_by_period.values())

    def by_period(self, model: str, metric: str, segment: str = ALL_USERS) -> list[float | None]:
        """Look up a metric in each period, earliest first."""
        return [self.value(model, metric, segment, period.trained_through.label) for period in self.periods]

    def fixed_blend_ndcg(self, model: str) -> float | None:
        """Return a model's mean NDCG without its ranker, or None if the fixed blend always served."""
        if not (self.periods_with(model, "ranker") or self.periods_with(model, "rule")):
            return None
        user_counts = [count or 0 for count in self.by_period(model, "users")]
        return float(np.average(self.fixed_blend_ndcgs[model], weights=user_counts))

    def periods_with(self, model: str, choice: str) -> list[str]:
        """Name the tested periods in which a model's lists came from its "ranker", or from a "rule"."""
        return list(compress(self.tested_on, [made == choice for made in self.choices.get(model, [])]))

    def describe_variants(self, model: str) -> str:
        """Say what was picked for a baseline. If the periods got different variants, say which got each."""
        periods_by_variant: dict[str, list[str]] = {}
        for period, variant in zip(self.tested_on, self.variants[model], strict=True):
            periods_by_variant.setdefault(variant, []).append(period)
        if len(periods_by_variant) == 1:
            return self.variants[model][0]
        return "; ".join(
            f"{variant} for {', '.join(periods)}" for variant, periods in periods_by_variant.items()
        )

    def users_tested(self, segment: str) -> float:
        """Count a segment's users, or a task's cases, once for each period."""
        models = self.models_in(segment)
        if not models:
            return 0
        # Every model is measured on the same cases, so any one has the count.
        return sum(count or 0 for count in self.by_period(models[0], "users", segment))
