"""The half-lives that a backtest tries for the rules of thumb."""

from recs_core.dataset.dataset import Dataset
from recs_models.baseline import Variant

DEFAULT_HALF_LIFE_DAYS = 7  # Of a trend, on a log that is too small to pick a variant on.
PICKING_PERIODS = 6
_MINUTE = 1 / (24 * 60)
_DAYS_BY_DESCRIPTION = {
    "a 7-day half-life": DEFAULT_HALF_LIFE_DAYS,
    "a 30-day half-life": 30,
    "a 15-day half-life": 15,
    "a 3-day half-life": 3,
    "a 1-day half-life": 1,
    "a 6-hour half-life": 360 * _MINUTE,
    "a 2-hour half-life": 120 * _MINUTE,
    "a 30-minute half-life": 30 * _MINUTE,
    "a 10-minute half-life": 10 * _MINUTE,
    "a 2-minute half-life": 2 * _MINUTE,
}
_MAX_PERIOD_IN_HALF_LIVES = 1000  # The last minutes of a month say nothing of the next month.


def trend_variants(data: Dataset) -> dict[str, Variant]:
    """Return the half-lives as `fit`'s argument `days`, by their descriptions. The default is first.

    A log without times has none.
    """
    if not data.settings.events.time:
        return {}
    shortest = min(data.period.days / _MAX_PERIOD_IN_HALF_LIVES, 1)
    return {
        description: {"days": days} for description, days in _DAYS_BY_DESCRIPTION.items() if days >= shortest
    }
