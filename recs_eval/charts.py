"""The report's charts. Each public function returns an SVG image as a `data:` URI, for the page to embed."""

import base64
import io
from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from recs_eval.results import VarietyPoint
from recs_eval.titles import TITLES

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
    "#c4532d",
]
COLOURS = dict(zip(TITLES, cycle(_PALETTE)))  # By the model's name.

_SIGNAL_GROUP_TITLES = {
    "model": "The model’s score",
    "history": "The user’s history",
    "sequence": "What comes next",
    "user_features": "Similar users",
    "item_features": "Item features",
    "repeat": "Buying again",
    "trend": "Trends and age",
    "columns": "Your columns",
}
_COVERAGE_LABEL = "Share of the catalogue that is recommended"
_MIN_LABEL_GAP = 0.05  # As a share of the chart's width. Labels that are closer would overlap.

# Each model's coverage and one other metric. A metric that was not measured is None, and is drawn at zero.
PointsByModel = Mapping[str, tuple[float | None, float | None]]


def by_period(periods: Sequence[str], values: Mapping[str, Sequence[float | None]], metric: str) -> str:
    """Draw a line for each model, through its value in each of the periods.

    A value that was not measured is None, and is drawn at zero. The result is an SVG as a `data:` URI.
    """
    axes = _new_axes("Tested on", metric)
    for model, line in values.items():
        axes.plot(periods, [value or 0 for value in line], "o-", color=COLOURS[model], label=TITLES[model])
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
    _add_legend_above(axes)
    return _as_data_uri(axes)


def popularity_against_coverage(points: PointsByModel) -> str:
    """Draw a dot for each model, and return the chart as a `data:` URI for the report.

    A model's point is the share of the catalogue that its lists reach, and the share of their places that go
    to the most popular items.
    """
    axes = _new_axes(_COVERAGE_LABEL, "Places that go to best sellers")
    _add_dots(axes, points, size=70)
    axes.set(xlim=(0, None), ylim=(0, 1))
    _show_percentages(axes.xaxis)
    _show_percentages(axes.yaxis)
    _add_legend_above(axes)
    return _as_data_uri(axes)


def accuracy_against_variety(
    model: str, curve: Sequence[VarietyPoint], other_models: PointsByModel, metric: str
) -> str:
    """Draw one model's coverage and NDCG as its variety rises, and a dot for each other model.

    The setting `output.variety` trades accuracy for more varied lists, and `curve` has a point for each value
    tried. The result is an SVG as a `data:` URI.
    """
    axes = _new_axes(_COVERAGE_LABEL, metric)
    coverages = [point.coverage for point in curve]
    ndcgs = [point.ndcg for point in curve]
    axes.plot(coverages, ndcgs, "o-", color=COLOURS[model], label=TITLES[model])
    _add_dots(axes, other_models, size=45)

    _, right = axes.get_xlim()
    _, top = axes.get_ylim()
    width = 1.08 * right  # Leaves a margin beyond the last point.
    axes.set(xlim=(0, width), ylim=(0, 1.1 * top))
    _label_varieties(axes, curve, min_gap=_MIN_LABEL_GAP * width)
    _show_percentages(axes.xaxis)
    _add_legend_above(axes)
    return _as_data_uri(axes)


def worth_of_signals(model: str, worth: Mapping[str, float]) -> str:
    """Draw a bar for each group of the ranker's signals: the NDCG that is lost without that group."""
    axes = _new_axes("NDCG@10 that is lost without them", "")
    groups = sorted(worth, key=lambda group: worth[group])
    titles = [_SIGNAL_GROUP_TITLES[group] for group in groups]
    bars = axes.barh(titles, [worth[group] for group in groups], color=COLOURS[model])
    axes.bar_label(bars, fmt="%.3f", padding=3, fontsize=8)
    axes.grid(visible=False, axis="y")
    axes.margins(x=0.2)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    return _as_data_uri(axes)


def training_curve(model: str, objectives: Sequence[float]) -> str:
    """Draw a model's objective after each round of training."""
    axes = _new_axes("Round", "Objective (lower is better)")
    axes.plot(range(1, len(objectives) + 1), objectives, "o-", color=COLOURS[model])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    return _as_data_uri(axes)


def _new_axes(x_label: str, y_label: str) -> Axes:
    """Start a chart in the report's size and style."""
    axes = Figure(figsize=(4.6, 3), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e5e7eb")
    return axes


def _add_dots(axes: Axes, points: PointsByModel, size: int) -> None:
    """Draw each model's dot at its coverage and one other metric. A metric of None is drawn at zero."""
    for model, (coverage, value) in points.items():
        axes.scatter(
            coverage or 0, value or 0, s=size, color=COLOURS[model], label=TITLES[model], clip_on=False
        )


def _label_varieties(axes: Axes, curve: Sequence[VarietyPoint], min_gap: float) -> None:
    """Write each point's value of `output.variety` under it, on the chart of NDCG against coverage.

    A point within `min_gap` of the last label's coverage gets none, since the two would overlap.
    """
    last_labelled_coverage = -np.inf
    for point in curve:
        if point.coverage - last_labelled_coverage > min_gap:
            position = (point.coverage, point.ndcg)
            axes.annotate(f"{point.variety:g}", position, (-6, -13), textcoords="offset points", fontsize=8)
            last_labelled_coverage = point.coverage


def _show_percentages(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(5))
    axis.set_major_formatter(PercentFormatter(1))


def _add_legend_above(axes: Axes) -> None:
    axes.legend(loc="lower center", bbox_to_anchor=(0.45, 1.02), ncols=3, fontsize=8, columnspacing=1)


def _as_data_uri(axes: Axes) -> str:
    """Render a chart as an SVG in a `data:` URI, so that the report needs no other file."""
    image = io.BytesIO()
    # With a fixed salt for the SVG's ids and no date, the same chart always has the same bytes.
    with rc_context({"svg.hashsalt": "report"}):
        axes.figure.savefig(image, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
