"""The checks that a run is not stale: that the source's new rows became events, and that it has new rows."""

from collections.abc import Iterator
from typing import NamedTuple

from recs_core.guard.alarms import Alarm
from recs_core.guard.calendar import HOLIDAY_DAYS, DailyCounts
from recs_core.guard.comparison import Comparison
from recs_core.guard.summaries import SourceCounts

_MAX_USUAL_SHARE = 0.9  # Even a source whose rows were all usable may have one or two that are not.
_MAX_CHANCE = 0.001
_MIN_REJECTED_ROWS = 10
_MIN_REJECTED_SHARE = 0.2
_REJECTED_MULTIPLE = 4  # Of the usual share.
_COUNT_TOLERANCE = 1.5  # Two counts of rows are alike if neither is more than so many times the other.

_LONG_WEEKEND_DAYS = 4
_SILENCE_MULTIPLE = 3  # Of the log's longest silence.


class _NewLosses(NamedTuple):
    """The rows that have come since the previous run, and that gave no event."""

    filtered: int
    rejected: int


def check_new_rows(comparison: Comparison) -> Iterator[Alarm]:
    """Notice that the new rows were filtered or rejected, which a share of the whole source would hide."""
    losses = _new_losses(comparison)
    usual = comparison.previous.usual_source
    if losses is None or usual is None or usual.kept == 0 or comparison.limits.new_rows == 0:
        return
    used = comparison.new_events
    if comparison.current.setting("events.id"):  # A filtered row that cancels an event has had its effect.
        used += max(comparison.previous.events - comparison.current.events, 0)
    if not _are_too_few_usable(used, losses, usual, comparison) and not _are_too_many_rejected(
        used, losses, usual, comparison
    ):
        return
    causes = []
    if losses.filtered > 0:
        causes.append(f"{losses.filtered:,} are left out by events.where or events.sql")
    if losses.rejected > 0:
        causes.append(f"{losses.rejected:,} are rejected as unusable")
    finding = (
        f"The source's new rows give {comparison.new_events:,} events: {' and '.join(causes)}. Before, "
        f"{usual.kept / (usual.kept + usual.lost):.0%} of its rows were usable. Check whether its values are "
        "now written differently."
    )
    yield Alarm(finding, ("guard.new_rows=0",))


def check_silence(comparison: Comparison) -> Iterator[Alarm]:
    """Notice that no run has seen a new event for far longer than the log was ever silent."""
    limit = comparison.limits.silent_days
    if limit is None:
        has_times = bool(comparison.current.setting("events.time"))
        limit = allowed_silence(comparison.by_day) if has_times else 0
    days = comparison.current.silent_days
    if 0 < limit < days:
        finding = (
            f"The source has had no new event for {days:,.1f} days, and the limit is {limit:g}. "
            "Check that it is still being delivered."
        )
        yield Alarm(finding, ("guard.silent_days=0",), suspects_events=False)


def allowed_silence(by_day: DailyCounts) -> int:
    """Return for how many days the source of this log may bring nothing."""
    longest = by_day.longest_silence()
    if longest == 0:
        return _LONG_WEEKEND_DAYS
    return max(HOLIDAY_DAYS, _SILENCE_MULTIPLE * longest)


def _new_losses(comparison: Comparison) -> _NewLosses | None:
    """Count the filtered and rejected rows that the previous run did not see, or return None if unknown.

    Filtered rows are never parsed, so they have no time to tell. Their number follows from the kind of
    source: one that holds only new rows, or one that repeats the previous run's, as a growing folder does.
    """
    before = comparison.previous.source
    now = comparison.current.source
    if before is None or now is None or before == now:
        return None
    holds_only_new_rows = now.kept <= _COUNT_TOLERANCE * comparison.new_events
    if holds_only_new_rows:
        return _NewLosses(now.filtered, now.rejected)
    repeated = now.kept - comparison.new_events
    repeats_the_previous = before.kept / _COUNT_TOLERANCE <= repeated <= before.kept * _COUNT_TOLERANCE
    if not repeats_the_previous or comparison.has_new_filter:
        return None
    return _NewLosses(max(now.filtered - before.filtered, 0), max(now.rejected - before.rejected, 0))


def _are_too_few_usable(used: int, losses: _NewLosses, usual: SourceCounts, comparison: Comparison) -> bool:
    """Say whether a far smaller share of the new rows was `used` than usual, and not by chance."""
    row_count = used + losses.filtered + losses.rejected
    usual_share = usual.kept / (usual.kept + usual.lost)
    chance_of_none = (1 - min(usual_share, _MAX_USUAL_SHARE)) ** row_count
    return used < comparison.limits.new_rows * usual_share * row_count and chance_of_none < _MAX_CHANCE


def _are_too_many_rejected(
    used: int, losses: _NewLosses, usual: SourceCounts, comparison: Comparison
) -> bool:
    """Say whether a far larger share of the new rows was rejected than usual, and than the settings allow."""
    usual_share = usual.rejected / (usual.kept + usual.rejected)
    allowed_share = max(
        comparison.current.setting("events.max_rejected"),
        _MIN_REJECTED_SHARE,
        _REJECTED_MULTIPLE * usual_share,
    )
    return losses.rejected >= _MIN_REJECTED_ROWS and losses.rejected > allowed_share * (
        used + losses.rejected
    )
