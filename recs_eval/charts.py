"""The report's charts, as images that are embedded in the page."""

import base64
import io
from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from recs_core.config.evaluation import PRESENT
from recs_eval.results import VarietyPoint
from recs_models.registry import MODELS

TITLES = {name: model.title for name, model in MODELS.items()} | {PRESENT: "Your present system"}
TITLES |= {f"{name}_without_context": f"{title}, with no context given" for name, title in TITLES.items()}
TITLES |= {
    "bought_together": "The published table",
    "copurchase_count": "A count of the last two months",
    "most_active": "The most active users",
}
_PALETTE = [
    "#d1495b",
    "#2e6f95",
    "#0f8b8d",
    "#7a5195",
    "#6b7280",
    "#b07d12",
    "#3f7d4e",
    "#111827",
    "#c2619b",
    "#8c5e3c",
]
_GROUPS = {
    "model": "The model’s score",
    "history": "The user’s history",
    "sequence": "What comes next",
    "user_features": "Similar users",
    "item_features": "Item features",
    "repeat": "Buying again",
    "trend": "Trends and age",
    "columns": "Your columns",
}
COLOURS = dict(zip(TITLES, cycle(_PALETTE)))


def by_period(periods: Sequence[str], values: Mapping[str, Sequence[float | None]], metric: str) -> str:
    axes = _axes("Tested on", metric)
    for model, line in values.items():
        axes.plot(periods, [value or 0 for value in line], "o-", color=COLOURS[model], label=TITLES[model])
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
    _legend_above(axes)
    return _embedded(axes)


def popularity_against_coverage(points: Mapping[str, tuple[float | None, float | None]]) -> str:
    axes = _axes("Share of the catalogue that is recommended", "Places that go to best sellers")
    for model, (coverage, popular) in points.items():
        axes.scatter(
            coverage or 0, popular or 0, s=70, color=COLOURS[model], label=TITLES[model], clip_on=False
        )
    axes.set(xlim=(0, None), ylim=(0, 1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5))
        axis.set_major_formatter(PercentFormatter(1))
    _legend_above(axes)
    return _embedded(axes)


def accuracy_against_variety(
    model: str,
    curve: Sequence[VarietyPoint],
    others: Mapping[str, tuple[float | None, float | None]],
    metric: str,
) -> str:
    axes = _axes("Share of the catalogue that is recommended", metric)
    axes.plot(
        [x.coverage for x in curve], [x.ndcg for x in curve], "o-", color=COLOURS[model], label=TITLES[model]
    )
    for other, (coverage, ndcg) in others.items():
        axes.scatter(coverage or 0, ndcg or 0, s=45, color=COLOURS[other], label=TITLES[other], clip_on=False)
    axes.set(xlim=(0, 1.08 * axes.get_xlim()[1]), ylim=(0, 1.1 * axes.get_ylim()[1]))
    labelled = -np.inf
    for point in curve:
        if point.coverage - labelled > 0.05 * axes.get_xlim()[1]:  # Or the labels would overlap.
            place, labelled = (point.coverage, point.ndcg), point.coverage
            axes.annotate(f"{point.variety:g}", place, (-6, -13), textcoords="offset points", fontsize=8)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _legend_above(axes)
    return _embedded(axes)


def worth_of_signals(model: str, worth: Mapping[str, float]) -> str:
    axes, groups = _axes("NDCG@10 that is lost without them", ""), sorted(worth, key=worth.__getitem__)
    bars = axes.barh([_GROUPS[group] for group in groups], [worth[x] for x in groups], color=COLOURS[model])
    axes.bar_label(bars, fmt="%.3f", padding=3, fontsize=8)
    axes.grid(visible=False, axis="y")
    axes.margins(x=0.2)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    return _embedded(axes)


def training_curve(model: str, objectives: Sequence[float]) -> str:
    axes = _axes("Round", "Objective (lower is better)")
    axes.plot(range(1, len(objectives) + 1), objectives, "o-", color=COLOURS[model])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    return _embedded(axes)


def _axes(across: str, up: str) -> Axes:
    axes = Figure(figsize=(4.6, 3), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e5e7eb")
    return axes


def _legend_above(axes: Axes) -> None:
    axes.legend(loc="lower center", bbox_to_anchor=(0.45, 1.02), ncols=3, fontsize=8, columnspacing=1)


def _embedded(axes: Axes) -> str:
    image = io.BytesIO()
    with rc_context({"svg.hashsalt": "report"}):
        axes.figure.savefig(image, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
