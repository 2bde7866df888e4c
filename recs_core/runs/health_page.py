"""health.html. Its charts are plain SVG, since a charting library would add seconds to every night."""

from datetime import datetime
from math import ceil
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from recs_core.runs.lift_charts import lift_charts

_AXIS_STEPS = 50  # A chart's upper edge is a multiple of 1/50, so that its middle line is at a whole percent.


class Measure(NamedTuple):
    """A share that the page draws."""

    key: str  # In the manifest's "health".
    title: str
    meaning: str


_MEASURES = [
    Measure(
        "hit_rate",
        "Hit rate",
        "Of the users who had a list and then chose something it could have held, those whose list held it.",
    ),
    Measure("coverage", "Coverage", "The share of the eligible items that are in some list."),
    Measure("churn", "Churn", "The share of places with an item that the user’s list did not hold before."),
]


class Point(NamedTuple):
    """One run in a chart."""

    position: float  # From 0 at the left edge to 1 at the right.
    value: float
    time: str


class Chart(NamedTuple):
    """One measure over time."""

    measure: Measure
    top: float  # The value at the chart's upper edge.
    points: list[Point]


def render_health_page(history: list[dict[str, Any]], ranker_report: dict[str, Any] | None) -> str:
    """Return the HTML of health.html, which charts hit rate, coverage and churn from run to run.

    `history` has the manifest's "health" of each run, oldest first. `ranker_report` is the latest run's
    "ranker", with the figures by which it chose what orders the lists.
    """
    charts = []
    for measure in _MEASURES:
        points = _points(history, measure)
        if points:
            largest_value = max(point.value for point in points)
            # The chart's upper edge: the largest share, rounded up to a whole step of the axis.
            top = max(ceil(_AXIS_STEPS * largest_value), 1) / _AXIS_STEPS
            charts.append(Chart(measure, top, points))
    templates = Environment(
        loader=PackageLoader("recs_core.runs", "."), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("health.html")
    return page.render(charts=charts, lift_charts=lift_charts(history), history=history, ranker=ranker_report)


def _points(history: list[dict[str, Any]], measure: Measure) -> list[Point]:
    """Return a chart's point for each run that has a value of the measure, such as the hit rate.

    `history` has each run's health figures, oldest first. A point's position is the time of the run's latest
    event, from 0 at the left edge to 1 at the right. If all times are equal, it is the middle.
    """
    times = [datetime.fromisoformat(health["latest_event"]) for health in history]
    span = times[-1] - times[0]
    points = []
    for time, health in zip(times, history, strict=True):
        value = health[measure.key]
        if value is not None:
            position = (time - times[0]) / span if span else 0.5
            points.append(Point(position, value, f"{time:%Y-%m-%d %H:%M}"))
    return points
