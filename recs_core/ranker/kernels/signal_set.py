"""The part of the ranker's signals that differs between logs: the time scales, and the kinds of event."""

from collections.abc import Collection, Iterable
from math import inf
from typing import NamedTuple

_MINUTE = 1 / (24 * 60)
# A *trend* counts an item's users, each of whom counts half after so many days.
HALF_LIVES = {
    "2_minutes": 2 * _MINUTE,
    "10_minutes": 10 * _MINUTE,
    "30_minutes": 30 * _MINUTE,
    "2_hours": 120 * _MINUTE,
    "6_hours": 0.25,
    "day": 1,
    "3_days": 3,
    "week": 7,
    "month": 30,
    "season": 120,
    "ever": inf,
}
# What happened in the last minutes can tell of the next day, but not of the next month.
_MAX_HORIZON_IN_HALF_LIVES = 150
_ALWAYS_FROM = HALF_LIVES["6_hours"]  # Every log has the trends from here on, since other signals use them.
# A horizon of a month, whose shortest half-life is 6 hours, thus counts ages in days.
_HALF_LIVES_IN_A_TIME_UNIT = 4
_KIND_PREFIX = "trend.kind_"


class SignalSet(NamedTuple):
    """What a log's signals are computed for."""

    trends: tuple[str, ...]  # Keys of `HALF_LIVES`, the shortest first.
    kinds: tuple[str, ...] = ()  # Values of `events.kind`.

    @staticmethod
    def for_horizon(horizon_days: float, kinds: Iterable[str] = ()) -> "SignalSet":
        """Choose the trends that can help to foresee so many days. A log without times has the horizon 0."""
        shortest = _ALWAYS_FROM
        if horizon_days > 0:
            shortest = min(horizon_days / _MAX_HORIZON_IN_HALF_LIVES, shortest)
        return SignalSet(tuple(name for name, days in HALF_LIVES.items() if days >= shortest), tuple(kinds))

    @staticmethod
    def of(item_signals: Collection[str]) -> "SignalSet":
        """Recover the set from the names of the items' signals, which is how a run stores it."""
        kinds = [name.removeprefix(_KIND_PREFIX) for name in item_signals if name.startswith(_KIND_PREFIX)]
        return SignalSet(tuple(name for name in HALF_LIVES if f"trend.{name}" in item_signals), tuple(kinds))

    @property
    def time_unit(self) -> float:
        """The days that count as 1 in a signal of age, log(1 + age). Much smaller ages all look alike."""
        return _HALF_LIVES_IN_A_TIME_UNIT * HALF_LIVES[self.trends[0]]
