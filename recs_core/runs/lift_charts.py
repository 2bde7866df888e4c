"""The charts of an experiment in health.html: each measure's lift with its interval, from night to night."""

from math import ceil
from typing import Any, NamedTuple

_TITLES = {"revenue": "Revenue per user", "events": "Events per user"}
_AXIS_STEPS = 50  # A chart's edge is a multiple of 1/50, so that it lies at a whole percent.


class LiftPoint(NamedTuple):
    """One run in a chart."""

    days: float  # Since the experiment's start.
    estimate: float
    low: float
    high: float


class LiftChart(NamedTuple):
    """One measure's lift over time."""

    title: str
    reach: float  # The chart spans from this lift down to its negative.
    points: list[LiftPoint]


def lift_charts(history: list[dict[str, Any]]) -> list[LiftChart]:
    """Return a chart for each measure of the latest run's experiment that has an interval yet.

    `history` has the manifest's "health" of each run, oldest first.
    """
    latest = history[-1].get("experiment")
    if latest is None:
        return []
    reports = [health["experiment"] for health in history if "experiment" in health]
    reports = [report for report in reports if report["start"] == latest["start"]]
    charts = []
    for measure, title in _TITLES.items():
        points = []
        for report in reports:
            if lift := report.get(measure, {}).get("lift"):
                points.append(LiftPoint(report["days"], lift["estimate"], *lift["interval"]))
        if points:
            widest = max(max(-point.low, point.high) for point in points)
            charts.append(LiftChart(title, max(ceil(_AXIS_STEPS * widest), 1) / _AXIS_STEPS, points))
    return charts
