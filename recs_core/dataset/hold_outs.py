"""Which events are held out to learn from, and how many such stretches a log needs."""

from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

import numpy as np

from recs_core.config.periods import DAY, to_datetime
from recs_core.dataset.dataset import Dataset
from recs_core.numerics.events import NEVER, EventBlock
from recs_core.numerics.holding_out import is_label, random_pairs
from recs_core.spark.totals import Totals

MAX_LABELLED_USERS = 15_000
MIN_LABELLED_USERS = 200  # With fewer, neither what is learned nor its validation means much.
_MIN_TRAINING_SHARE = 0.1  # Of the events. A thinner training split is too unlike the whole log.
_MAX_TRAINING_EVENTS = 2_000_000  # A larger training split keeps a sample of its users,
_MIN_USER_SHARE = 0.2  # but at least this share of them, or its graphs would be too unlike the whole log's.
_MAX_EVENTS_IN_ALL_SPLITS = 8_000_000  # Bounds the time that a large log spends on its splits.
_MAX_HORIZON_DAYS = 36_500
_HORIZONS_IN_A_SHORT_LOG = 4
_AFTER_ALL_EVENTS = np.iinfo(np.int64).max


class NotEnoughData(Exception):
    """The log cannot give a useful split. The message completes a sentence that begins "since"."""


class SplitNeeds(NamedTuple):
    """How much there should be to learn from. A *case* is a user with a label in one held-out stretch."""

    # Earlier stretches are held out too, until all together have so many cases and effective items.
    wanted_cases: int = 0
    wanted_items: int = 0
    max_cases: int = MAX_LABELLED_USERS  # More are sampled.
    max_splits: int = 1


ONE_SPLIT = SplitNeeds()


def learning_horizon(data: Dataset, horizon_days: float | None = None) -> int:
    """Return how many microseconds to hold out: `horizon_days`, or else one period. Without times, 0.

    If nearly all of the log lies within one period, the default is a quarter of the log's span.
    """
    if not data.settings.events.time:
        return 0
    if horizon_days:
        return ceil(min(horizon_days, _MAX_HORIZON_DAYS) * DAY)
    period_length = data.period.end - data.period.start
    cut = data.latest - period_length
    training_events = sum(count for day, count in data.by_day.items() if day <= cut // DAY)
    if data.first <= cut and training_events >= _MIN_TRAINING_SHARE * data.by_day.total():
        return period_length
    # A few much older events do not count toward the span.
    first_day = min(day for day in data.by_day if day >= cut // DAY)
    span = data.latest - max(first_day * DAY, data.first)
    return max(span // _HORIZONS_IN_A_SHORT_LOG, 1)


@dataclass(frozen=True)
class HoldOut:
    """Which events are held out: a stretch of time, or random pairs if the log has no times."""

    horizon: int  # The length of that stretch in microseconds, or 0 for random pairs.
    end: int  # The stretch's last moment. Later events are in neither part of the split.
    user_share: float  # The share of the users who give up random pairs. Above 1, all do.
    seed: int

    @staticmethod
    def of(data: Dataset, horizon_days: float | None = None) -> "HoldOut":
        """Hold out the log's last `learning_horizon`, or random pairs of user and item if it has no times."""
        user_share = MAX_LABELLED_USERS / data.counts["users"]
        return HoldOut(learning_horizon(data, horizon_days), data.latest, user_share, data.settings.seed)

    @property
    def cut(self) -> int:
        """The last moment of training."""
        return self.end - self.horizon

    @property
    def description(self) -> str:
        """The events after the cut in words, for messages."""
        if self.horizon:
            return f"the events after {to_datetime(self.cut):%Y-%m-%d %H:%M} UTC"
        return "a fifth of the sampled users' items"

    def with_earlier(self, count: int) -> list["HoldOut"]:
        """Return `count` stretches, from this one backwards. Random pairs have no earlier ones."""
        steps = range(count if self.horizon else 1)
        return [replace(self, end=self.end - step * self.horizon) for step in steps]

    def mark(self, events: EventBlock) -> tuple[np.ndarray, np.ndarray]:
        """Mark the training events, and the held-out ones."""
        if self.horizon:
            is_training = events.times <= self.cut
            return is_training, ~is_training & (events.times <= self.end)
        is_held_out = random_pairs(events, self.user_share, self.seed)
        return ~is_held_out, is_held_out


class SurveyedHoldOut(NamedTuple):
    """A hold-out with what a first pass finds of it, before anything is copied."""

    hold_out: HoldOut
    has_training_event: np.ndarray  # By item.
    # How many equally popular items the labels amount to: 1 / the sum of the items' squared shares. It is
    # measured on the latest stretch, and taken to hold for the earlier ones.
    effective_items: float
    latest_training_time: int
    training_events: int
    labelled_users: int  # Those with a label among the held-out events.
    labelled_users_so_far: int  # Those with a label in this stretch or a later one.

    @property
    def training_share(self) -> float:
        """The share of the users whom a training split keeps."""
        return min(max(_MAX_TRAINING_EVENTS / self.training_events, _MIN_USER_SHARE), 1)


def hold_outs_for_learning(
    data: Dataset, horizon_days: float | None, needs: SplitNeeds
) -> list[SurveyedHoldOut]:
    """Choose the log's last stretches, as many as the `needs` call for, and return the oldest first.

    Raises `NotEnoughData` if the log is too short or too small.
    """
    event_count = data.counts["events"]
    sampled_events = max(min(event_count, _MAX_TRAINING_EVENTS), _MIN_USER_SHARE * event_count)
    max_count = int(np.clip(_MAX_EVENTS_IN_ALL_SPLITS // sampled_events, 1, needs.max_splits))
    surveyed = survey(data, HoldOut.of(data, horizon_days).with_earlier(max_count))

    chosen: list[SurveyedHoldOut] = []
    for stretch in surveyed:
        if stretch.training_events < _MIN_TRAINING_SHARE * event_count or _is_enough(chosen, needs):
            break
        chosen.append(stretch)
    if not chosen:
        held_out_share = 1 - surveyed[0].training_events / event_count
        raise NotEnoughData(
            f"the log is too short: {held_out_share:.0%} of it is {surveyed[0].hold_out.description}. "
            "A smaller ranker.horizon_days may suit it"
        )
    oldest = chosen[-1]
    user_count = oldest.labelled_users_so_far
    if user_count < MIN_LABELLED_USERS:
        advice = ". A larger ranker.horizon_days may suit it" if oldest.hold_out.horizon else ""
        raise NotEnoughData(
            f"the log is too small: {oldest.hold_out.description} are of {user_count:,} users, "
            f"and it takes {MIN_LABELLED_USERS}{advice}"
        )
    return [stretch for stretch in reversed(chosen) if stretch.labelled_users > 0]


def _is_enough(stretches: list[SurveyedHoldOut], needs: SplitNeeds) -> bool:
    """Say whether these stretches, the latest first, have enough users, cases and effective items."""
    return (
        len(stretches) > 0
        and stretches[-1].labelled_users_so_far >= MIN_LABELLED_USERS
        and sum(stretch.labelled_users for stretch in stretches) >= needs.wanted_cases
        and sum(stretch.effective_items for stretch in stretches) >= needs.wanted_items
    )


def survey(data: Dataset, hold_outs: list[HoldOut]) -> list[SurveyedHoldOut]:
    """Find in one pass what each of these hold-outs, the latest first, would leave for training."""

    def survey_block(events: EventBlock) -> tuple[Totals, ...]:
        """Return each item's first training time and its labels in the latest stretch, and the counts."""
        is_training, is_held_out = hold_outs[0].mark(events)
        first_times = np.full(events.catalogue_size, _AFTER_ALL_EVENTS)
        np.minimum.at(first_times, events.items[is_training], events.times[is_training])
        label_counts = np.bincount(events.items[is_held_out & is_label(events)], minlength=len(first_times))
        earliest = Totals.of(first_times, combine=np.minimum, blank=_AFTER_ALL_EVENTS)
        return earliest, Totals.of(label_counts.astype(float)), *_block_counts(events, hold_outs)

    by_item = (len(data.catalogue),)
    shapes = [by_item, by_item, (len(hold_outs),), (len(hold_outs), 3)]
    by_block = data.events.map(survey_block).cache("survey")
    first_training_times, labels_by_item, latest_times, sums = by_block.reduce_each(shapes)
    effective_items = labels_by_item.sum() ** 2 / max(np.sum(labels_by_item**2), 1)
    return [
        SurveyedHoldOut(
            hold_out, first_training_times <= hold_out.cut, effective_items, latest_time, *own_sums
        )
        for hold_out, latest_time, own_sums in zip(
            hold_outs, latest_times.tolist(), sums.tolist(), strict=True
        )
    ]


def _block_counts(events: EventBlock, hold_outs: list[HoldOut]) -> tuple[Totals, Totals]:
    """Return a block's part of each hold-out's latest training time, and of its three counts."""
    user_rows = events.user_rows
    can_be_label = is_label(events)
    is_labelled_so_far = np.zeros(len(events.users), bool)
    latest_times = []
    counts = []
    for hold_out in hold_outs:
        is_training, is_held_out = hold_out.mark(events)
        is_labelled = np.zeros(len(events.users), bool)
        is_labelled[user_rows[is_held_out & can_be_label]] = True
        is_labelled_so_far |= is_labelled
        latest_times.append(np.where(is_training, events.times, NEVER).max(initial=NEVER))
        counts.append([np.count_nonzero(mask) for mask in (is_training, is_labelled, is_labelled_so_far)])
    return Totals.of(np.array(latest_times), combine=np.maximum, blank=NEVER), Totals.of(np.array(counts))
