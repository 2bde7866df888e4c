"""A new run beside the run that it replaces: all that the checks of a run go by."""

from dataclasses import dataclass

from recs_core.config.periods import DAY
from recs_core.config.runs import GuardSettings
from recs_core.guard.calendar import HOLIDAY_DAYS, DailyCounts
from recs_core.guard.summaries import RunSummary

_EXPIRY_SETTINGS = ("history.keep_periods", "period.length")
_FILTER_SETTINGS = ("events.where", "events.sql", "users.where", "items.where")


@dataclass(frozen=True)
class Comparison:
    """The summaries of two runs, and what the new run's log has of the previous run's."""

    previous: RunSummary
    current: RunSummary
    limits: GuardSettings
    by_day: DailyCounts  # Of the current run's events.
    earlier_events: int  # The current run's events that are no later than the previous run's latest.
    later_span: int  # The time from the first to the last of the other events.
    new_events: int
    is_period_given: bool = False  # Whether --period chose where the log ends.
    is_backfill: bool = False  # Whether readers get a later run than this one.

    def has_changed(self, *keys: str) -> bool:
        """Say whether any of these settings differs between the two runs."""
        return any(self.previous.setting(key) != self.current.setting(key) for key in keys)

    @property
    def has_new_filter(self) -> bool:
        """Whether the settings leave out other rows than before."""
        return self.has_changed(*_FILTER_SETTINGS)

    @property
    def has_new_expiry(self) -> bool:
        """Whether events expire, and by other settings than before."""
        return bool(self.current.setting("history.keep_periods")) and self.has_changed(*_EXPIRY_SETTINGS)

    @property
    def starts_later(self) -> bool:
        """Whether the log has lost its first days, or may have."""
        if self.previous.first_time is None or self.current.first_time is None:
            return True
        return self.current.first_time > self.previous.first_time + DAY

    @property
    def has_expired_as_usual(self) -> bool:
        """Whether the log has lost its first days because the same settings as before ask for that."""
        sources = [self.current.setting(key) or "" for key in ("events.path", "events.where", "events.sql")]
        follows_the_period = any("{period}" in source for source in sources)
        keeps_some_periods = bool(self.current.setting("history.keep_periods")) and not self.has_new_expiry
        # Events with a mistyped date would expire the others under the very same settings.
        first_later_time = self.current.latest_time - self.later_span
        has_leapt = first_later_time - self.previous.latest_time > HOLIDAY_DAYS * DAY
        return self.starts_later and (follows_the_period or keeps_some_periods) and not has_leapt

    @property
    def remaining_share(self) -> float:
        """The share of the previous run's events that the usual expiry has left, or else 1."""
        return min(self.earlier_events / self.previous.events, 1) if self.has_expired_as_usual else 1

    @property
    def follows_a_drop(self) -> bool:
        """Whether an input batch has been dropped that the previous run was built on.

        That run's events are then known to be wrong, and are no measure of this run's.
        """
        newly_dropped = set(self.current.dropped_ids) - set(self.previous.dropped_ids)
        # An input batch's id is the time at which it was stored.
        return any(input_batch_id < self.previous.created for input_batch_id in newly_dropped)


def count_new_events(previous_events: int, events: int, earlier_events: int, stored_tonight: int) -> int:
    """Count the events that the previous run did not know, as the largest of three incomplete counts.

    Events after the previous run's latest miss the late ones. The log's growth misses those that expiry has
    made up for. What the history has just stored misses what another model's job stored first.
    """
    return max(events - earlier_events, events - previous_events, stored_tonight)
