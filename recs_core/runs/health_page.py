"""health.html. It is drawn as plain SVG, since a library of charts would add seconds to every night."""

from datetime import datetime
from math import ceil
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

_MEASURES = {
    "hit_rate": (
        "Hit rate",
        "Of the users who chose something since the run before, those whose list held it.",
    ),
    "coverage": ("Coverage", "The share of the eligible items that are in some list."),
    "churn": ("Churn", "The share of places with an item that the user’s list did not hold before."),
}


class Chart(NamedTuple):
    """One measure over time."""

    title: str
    meaning: str
    top: float  # The value at the chart's upper edge.
    dots: list[tuple[float, float, str]]  # A share of the width, a value and a date.


def render(history: list[dict[str, Any]]) -> str:
    times = [datetime.fromisoformat(point["latest_event"]) for point in history]
    span, charts = times[-1] - times[0], []
    for name, (title, meaning) in _MEASURES.items():
        dots = [
            ((time - times[0]) / span if span else 0.5, point[name], f"{time:%Y-%m-%d}")
            for time, point in zip(times, history, strict=True)
            if point[name] is not None
        ]
        if dots:
            charts.append(Chart(title, meaning, max(ceil(50 * max(dot[1] for dot in dots)), 1) / 50, dots))
    pages = Environment(
        loader=PackageLoader("recs_core.runs", "."), autoescape=True, undefined=StrictUndefined
    )
    return pages.get_template("health.html").render(charts=charts, history=history)
