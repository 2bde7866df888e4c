"""The checks of a run against the one that it replaces. Each yields an alarm, or nothing.

A check compares with the log's own past wherever it can. docs/guard.md lists them for users.
"""

from collections.abc import Iterator

from recs_core.config.periods import DAY
from recs_core.config.runs import GuardSettings
from recs_core.guard.alarms import Alarm, has_fallen
from recs_core.guard.calendar import DailyCounts, date_of
from recs_core.guard.comparison import Comparison
from recs_core.guard.source_checks import check_new_rows, check_silence
from recs_core.guard.summaries import ListCounts, RunSummary

# These two shares are stricter than `guard.log`, for losses that no ordinary night has.
_MIN_SHARE_OF_COVERED_DAYS = 0.8
_MIN_SHARE_AFTER_NEW_EXPIRY = 0.9
_MAX_SHARE_AFTER_A_LEAP = 0.1  # In a first run, more events than this after a long gap are taken as meant.
_MIN_DAY_SPAN = DAY * 2 // 3  # New events that span less may be only the first hours of a day.
_USUAL_DAYS = 56  # A night is compared with the quietest of so many days,
_MIN_USUAL_DAYS = 28  # once the log has events on so many of them.


def check_input(comparison: Comparison) -> list[Alarm]:
    """Run all the checks that need no lists, and so come before the fit."""
    checks = [_check_tables, _check_eligible_items]
    if not comparison.follows_a_drop:
        checks += [_check_whole_log, _check_last_week, _check_served_users]
        if not comparison.is_backfill:
            checks += [_check_night, check_new_rows]
        if not comparison.is_period_given:
            checks += [_check_end_of_log, check_silence]
    return [alarm for check in checks for alarm in check(comparison)]


def check_leap(by_day: DailyCounts, previous: RunSummary | None, limits: GuardSettings) -> list[Alarm]:
    """Refuse a log whose latest events follow a long gap that no run has seen, as a mistyped year makes."""
    days = by_day.days_after_long_gaps()
    if not days or not limits.dates:
        return []
    count = by_day.total_from(days[-1])
    if previous is None:
        is_suspect = count < _MAX_SHARE_AFTER_A_LEAP * by_day.total()
    else:
        is_suspect = previous.latest_time < days[-1] * DAY
    if not is_suspect:
        return []
    day_before = max(day for day in by_day if day < days[-1])
    finding = (
        f"The log has no event between {date_of(day_before)} and {date_of(days[-1])}, and {count:,} from "
        "then on. If their year is mistyped, they would make all other events look old."
    )
    return [Alarm(finding, ("guard.dates=false",))]


def check_lists(counts: ListCounts, comparison: Comparison | None, limits: GuardSettings) -> list[Alarm]:
    """Check a run's lists once they are written: that there are some, as many as before, and as full."""
    if counts.lists == 0:
        finding = (
            "The rules leave no item or no user, so no user has a list. "
            "Check output.exclude_seen, exclude and active_days."
        )
        return [Alarm(finding, ("guard.users=0",), suspects_events=False)] if limits.users > 0 else []
    if comparison is None or comparison.follows_a_drop:
        return []
    return [*_check_list_count(counts, comparison), *_check_list_length(counts, comparison)]


def _check_whole_log(comparison: Comparison) -> Iterator[Alarm]:
    """Notice that many of the previous run's events are gone: by a lost file, or a mistyped setting."""
    limit = comparison.limits.log
    if limit == 0 or comparison.has_expired_as_usual:
        return
    count = comparison.current.events
    advice = "Check that the source is whole, and that its dates are right."
    if comparison.has_new_expiry:
        count = comparison.earlier_events
        limit = max(limit, _MIN_SHARE_AFTER_NEW_EXPIRY)
        advice = "Check history.keep_periods and period.length, by which the others have expired."
    elif not comparison.starts_later and not comparison.has_new_filter:
        count = comparison.earlier_events
        limit = max(limit, _MIN_SHARE_OF_COVERED_DAYS)
    expected = comparison.previous.events
    if has_fallen(count, expected, limit):
        finding = f"The log has {count:,} events where the previous run had {expected:,}. {advice}"
        yield Alarm(finding, ("guard.log=0",))


def _check_last_week(comparison: Comparison) -> Iterator[Alarm]:
    """Notice a feed that has thinned out. Days without events do not count, since shops have holidays."""
    previous = comparison.previous
    current = comparison.current
    expected = previous.last_week * current.last_week_days / previous.last_week_days
    # Where expiry has just begun a period, the week is only the first hours of one day.
    is_whole_week = not comparison.has_expired_as_usual or len(comparison.by_day) > current.last_week_days
    if is_whole_week and has_fallen(current.last_week, expected, comparison.limits.events):
        finding = (
            f"There are {current.last_week:,} events in the log's last week, against {expected:,.0f} on as "
            "many days in the previous run. Check the delivery."
        )
        yield Alarm(finding, ("guard.events=0",))


def _check_night(comparison: Comparison) -> Iterator[Alarm]:
    """Notice a day or more of new events that are far fewer than those of the quietest recent day."""
    previous_day = comparison.previous.latest_time // DAY
    # The first day and the previous run's last may have only a part of their events.
    first_usual_day = max(previous_day - _USUAL_DAYS, min(comparison.by_day) + 1)
    usual_days = comparison.by_day.between(first_usual_day, previous_day - 1)
    if comparison.later_span < _MIN_DAY_SPAN or len(usual_days) < _MIN_USUAL_DAYS:
        return
    quietest = min(usual_days.values())
    if has_fallen(comparison.new_events, quietest, comparison.limits.events):
        finding = (
            f"There are {comparison.new_events:,} new events, and the quietest day of the last weeks had "
            f"{quietest:,}. Check the delivery."
        )
        yield Alarm(finding, ("guard.events=0",))


def _check_end_of_log(comparison: Comparison) -> Iterator[Alarm]:
    """Notice a log that ends earlier than before, as an old copy of the source does."""
    previous_day = comparison.previous.latest_time // DAY
    day = comparison.current.latest_time // DAY
    # Forgetting the last user moves the end back too, by up to one of the log's own gaps.
    allowed_days = comparison.by_day.longest_silence() + 1
    if comparison.limits.dates and previous_day - day > allowed_days:
        finding = (
            f"The log ends on {date_of(day)}, and the previous run's ended on {date_of(previous_day)}. "
            "Check that the source is the current one."
        )
        yield Alarm(finding, ("guard.dates=false",))


def _check_served_users(comparison: Comparison) -> Iterator[Alarm]:
    """Notice that far fewer users are to get a list."""
    count = comparison.current.served
    before = comparison.previous.served
    if has_fallen(count, before * comparison.remaining_share, comparison.limits.users):
        yield Alarm(
            f"There are {count:,} users to serve, against {before:,} in the previous run.", ("guard.users=0",)
        )


def _check_tables(comparison: Comparison) -> Iterator[Alarm]:
    """Notice a table of items, users or blocked pairs that was cut short."""
    for section, before in comparison.previous.table_rows.items():
        count = comparison.current.table_rows.get(section)
        if count is not None and has_fallen(count, before, comparison.limits.tables):
            finding = (
                f"[{section}] has {count:,} rows, against {before:,} in the previous run. Check that it is "
                "whole."
            )
            # Fewer items or users would fail the checks of the lists next.
            overrides = ("guard.tables=0", "guard.users=0", "guard.lists=0")
            yield Alarm(finding, overrides, suspects_events=False)


def _check_eligible_items(comparison: Comparison) -> Iterator[Alarm]:
    """Notice that far fewer items may be listed, as when a feed of stock levels has failed."""
    count = comparison.current.eligible
    before = comparison.previous.eligible
    if count is None or before is None or comparison.follows_a_drop:
        return
    if has_fallen(count, before * comparison.remaining_share, comparison.limits.lists):
        finding = (
            f"There are {count:,} eligible items, against {before:,} in the previous run. Check the "
            "catalogue."
        )
        yield Alarm(finding, ("guard.lists=0",), suspects_events=False)


def _check_list_count(counts: ListCounts, comparison: Comparison) -> Iterator[Alarm]:
    """Notice that the rules have left far fewer users any item, as when their markets no longer match."""
    before = comparison.previous.list_counts
    if before and has_fallen(
        counts.lists, before.lists * comparison.remaining_share, comparison.limits.users
    ):
        finding = (
            f"There are {counts.lists:,} lists, against {before.lists:,} in the previous run. Check the "
            "rules."
        )
        yield Alarm(finding, ("guard.users=0",))


def _check_list_length(counts: ListCounts, comparison: Comparison) -> Iterator[Alarm]:
    """Notice that the lists have become far shorter, other than by a smaller `output.top_n`."""
    before = comparison.previous.list_counts
    if before is None or before.lists == 0:
        return
    length_before = before.filled_places / before.lists
    expected_length = min(
        length_before * comparison.remaining_share, comparison.current.setting("output.top_n")
    )
    if has_fallen(counts.filled_places, expected_length * counts.lists, comparison.limits.lists):
        finding = (
            f"A list has {counts.filled_places / counts.lists:.1f} items on average, against "
            f"{length_before:.1f} in the previous run. Check the rules and the catalogue."
        )
        yield Alarm(finding, ("guard.lists=0",))
