"""The hold-out split of a dataset, which the rankers, the choice of a baseline's variant and tuning all use.

The training split is a dataset of its own, with its own catalogue, users, seen items and trends, so that
nothing from the held-out events reaches a model that is fitted on it.
"""

from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

import numpy as np

from recs_core.config.periods import DAY, Period, to_datetime
from recs_core.dataset.dataset import Dataset
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.events import NEVER, EventBlock
from recs_core.numerics.hash_sampling import hash_ids
from recs_core.numerics.holding_out import Labels, is_label, labels_in, random_pairs
from recs_core.numerics.item_index import NO_ITEM, ItemIndex, ItemMapping
from recs_core.numerics.matrix import keep_entries
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.rules.registry import apply_to_users, rules_of
from recs_core.rules.rule import Rule
from recs_core.spark.blocks import Blocks
from recs_core.spark.totals import Totals

MAX_LABELLED_USERS = 15_000
MIN_LABELLED_USERS = 200  # With fewer, neither what is learned nor its validation means much.
_MIN_TRAINING_SHARE = 0.1  # Of the events. A thinner training split is too unlike the whole log.
_MAX_TRAINING_EVENTS = 2_000_000  # A larger training split keeps a sample of its users,
_MIN_USER_SHARE = 0.2  # but at least this share of them, or its graphs would be too unlike the whole log's.
_MAX_HORIZON_DAYS = 36_500


class NotEnoughData(Exception):
    """The log cannot give a useful split. The message completes a sentence that begins "since"."""


@dataclass(frozen=True)
class HoldOut:
    """Which events are held out: the log's last stretch, or random pairs if the log has no times."""

    horizon: int  # The length of that stretch in microseconds, or 0 for random pairs.
    latest: int  # The time of the log's latest event.
    user_share: float  # The share of the users who give up random pairs.
    seed: int

    @staticmethod
    def of(data: Dataset, horizon_days: float | None = None) -> "HoldOut":
        """Choose the events to hold out: the log's last `horizon_days`, by default one period's length.

        A log without times gets the horizon 0, which means that random pairs of user and item are held out.
        """
        if not data.settings.events.time:
            horizon = 0
        elif horizon_days:
            horizon = ceil(min(horizon_days, _MAX_HORIZON_DAYS) * DAY)
        else:
            horizon = data.period.end - data.period.start
        # The third value is the share of the users who give up random pairs. Above 1, all do.
        return HoldOut(horizon, data.latest, MAX_LABELLED_USERS / data.counts["users"], data.settings.seed)

    @property
    def description(self) -> str:
        """The held-out events in words, for messages. A horizon of 0 means random pairs of user and item."""
        if self.horizon:
            return f"the events after {to_datetime(self.latest - self.horizon):%Y-%m-%d %H:%M} UTC"
        return "a fifth of the sampled users' items"

    def mark(self, events: EventBlock) -> np.ndarray:
        """Mark the held-out events: those in the log's last `horizon` microseconds.

        A log without times has the horizon 0. A share of its users then give up a random fifth of their
        items.
        """
        if self.horizon:
            return events.times > self.latest - self.horizon
        return random_pairs(events, self.user_share, self.seed)


class Split(NamedTuple):
    """A training split, and the held-out events of a sample of its users, in blocks that match."""

    training: Dataset
    held_out: Blocks[EventBlock]
    held_out_index: (
        ItemIndex  # The whole dataset's, since held-out events may have items that training lacks.
    )
    description: str  # Of the held-out events.
    labelled_users: int  # About how many users have a label among them.

    def labels(self, index: ItemIndex, default_context: dict[str, str | None]) -> Blocks[Labels]:
        """Gather what each sampled user chose in the held-out events, with the items numbered by `index`.

        `default_context` has the model's default value for each context column, and is empty if the model
        uses no contexts.
        """
        mapping = self.held_out.broadcast(self.held_out_index.mapping_to(index))
        seed = self.training.settings.seed
        return self.held_out.map(lambda events: labels_in(events, seed, mapping.value, default_context))


class _Survey(NamedTuple):
    """What a first pass finds of a hold-out, before anything is copied."""

    last_times: np.ndarray  # For each item, the time of its last training event, or `NEVER`.
    training_events: int
    labelled_users: int


def split_for_learning(data: Dataset, horizon_days: float | None = None) -> Split:
    """Split a dataset into a training split and held-out events, to train a ranker or pick a variant.

    The last `horizon_days` are held out, by default one period. A large log keeps only a sample of its users,
    and a small one raises `NotEnoughData`. Every item counts as eligible, and no pair as blocked.
    """
    hold_out = HoldOut.of(data, horizon_days)
    # A first pass counts the training events and the users with labels.
    survey = _survey(data, hold_out)
    _require_enough(survey, hold_out, data.counts["events"])
    training_share = max(_MAX_TRAINING_EVENTS / survey.training_events, _MIN_USER_SHARE)
    # What is in stock today says nothing of what could be chosen before the split.
    all_eligible = replace(data.catalogue, eligible=np.ones(len(data.catalogue), bool))
    return _split(
        replace(data, catalogue=all_eligible), hold_out, survey, training_share, keeps_exclusions=False
    )


def split_whole(data: Dataset, hold_out: HoldOut) -> Split:
    """Split a dataset of any size, and keep all of its users, eligible items and blocked pairs.

    `hold_out` says which events are held out. Tuning uses this split, to judge lists under the shop's rules.
    """
    survey = _survey(data, hold_out)
    if not (survey.training_events and survey.labelled_users):
        raise NotEnoughData(f"the log is too small to hold out {hold_out.description}")
    return _split(data, hold_out, survey, training_share=1, keeps_exclusions=True)


def _survey(data: Dataset, hold_out: HoldOut) -> _Survey:
    """Find, in one pass and before any events are copied, what a hold-out would leave for training.

    That is the time of each item's last training event, or `NEVER` if it has none, the number of training
    events, and the number of users who have a label among the held-out events.
    """

    def survey_block(events: EventBlock) -> tuple[Totals, Totals]:
        """Return each item's last training time in a block, and the block's two counts for `_Survey`."""
        is_held_out = hold_out.mark(events)
        last_times = np.full(events.catalogue_size, NEVER)
        np.maximum.at(last_times, events.items[~is_held_out], events.times[~is_held_out])
        labels_per_user = np.bincount(events.user_rows[is_held_out & is_label(events)])
        counts = np.array([np.sum(~is_held_out), np.count_nonzero(labels_per_user)])
        # Across blocks, the times combine by their maximum, and the counts by their sum.
        return Totals.of(last_times, combine=np.maximum, blank=NEVER), Totals.of(counts)

    last_times, counts = data.events.cache_parts("survey of the split", survey_block, part_count=2)
    training_events, labelled_users = counts.reduce((2,)).tolist()
    return _Survey(last_times.reduce((len(data.catalogue),)), training_events, labelled_users)


def _require_enough(survey: _Survey, hold_out: HoldOut, event_count: int) -> None:
    """Raise `NotEnoughData` if the hold-out leaves too few training events or users with labels.

    `survey` has both counts, and `event_count` is that of the whole log. A horizon of 0 means that random
    pairs are held out, which no number of days would change.
    """
    if survey.training_events < _MIN_TRAINING_SHARE * event_count:
        held_out_share = 1 - survey.training_events / event_count
        raise NotEnoughData(
            f"the log is too short: {held_out_share:.0%} of it is {hold_out.description}. "
            "A smaller ranker.horizon_days may suit it"
        )
    if survey.labelled_users < MIN_LABELLED_USERS:
        advice = ". A larger ranker.horizon_days may suit it" if hold_out.horizon else ""
        raise NotEnoughData(
            f"the log is too small: {hold_out.description} are of {survey.labelled_users:,} users, "
            f"and it takes {MIN_LABELLED_USERS}{advice}"
        )


def _split(
    data: Dataset, hold_out: HoldOut, survey: _Survey, training_share: float, keeps_exclusions: bool
) -> Split:
    """Build the training split from a share of the users, and keep the held-out events of some of those.

    `survey` has the counts of training events and of users with labels, and each item's last training time. A
    share of 1 or more keeps all users. `keeps_exclusions` says whether blocked pairs stay excluded.
    """
    # The training split has only the items with a training event, and its period is earlier by the held-out
    # time.
    catalogue = data.catalogue.take(np.flatnonzero(survey.last_times > NEVER))
    period = Period(
        data.period.label, data.period.start - hold_out.horizon, data.period.end - hold_out.horizon
    )
    latest = int(survey.last_times.max())
    # Random pairs are held out of a sample of the users already.
    labelled_share = MAX_LABELLED_USERS / survey.labelled_users if hold_out.horizon else 1
    labelled_share = min(labelled_share, training_share)
    divider = _BlockDivider(
        hold_out=hold_out,
        training_share=training_share,
        labelled_share=labelled_share,
        keeps_exclusions=keeps_exclusions,
        period=period,
        latest=latest,
        catalogue=catalogue.without_labels(),
        to_training_index=data.catalogue.index.mapping_to(catalogue.index),
        rules=rules_of(data.settings),
    )
    broadcast = data.backend.broadcast(divider)
    # One pass caches three parts of each block.
    users, events, held_out = data.users.zip(data.events).cache_parts(
        "training split", lambda block: broadcast.value.divide(*block), part_count=3
    )

    kept_share = min(training_share, 1)
    counts = {
        "events": ceil(survey.training_events * kept_share),
        "users": ceil(data.counts["users"] * kept_share),
        "items": len(catalogue),
    }
    training = replace(
        data,
        period=period,
        latest=latest,
        catalogue=catalogue,
        events=events,
        users=users,
        counts=counts,
        recent_users_cache={},
    )
    labelled_users = ceil(survey.labelled_users * min(labelled_share, 1))
    return Split(training, held_out, data.catalogue.index, hold_out.description, labelled_users)


@dataclass(frozen=True)
class _BlockDivider:
    """What a worker needs to divide one block. The period, time and catalogue are the training split's."""

    hold_out: HoldOut
    training_share: float
    labelled_share: float
    keeps_exclusions: (
        bool  # Whether blocked pairs stay excluded. Seen items always follow the training events.
    )
    period: Period
    latest: int
    catalogue: Catalogue
    to_training_index: ItemMapping
    rules: list[Rule]

    def divide(self, users: Users, events: EventBlock) -> tuple[Users, EventBlock, EventBlock]:
        """Return the training split's users and events, and the held-out events of the labelled sample."""
        # One random number for each user decides both samples, so the users with labels are among those
        # trained on.
        hashes = hash_ids(events.users, self.hold_out.seed)
        is_sampled = hashes < self.training_share
        events = events.filter(is_sampled[events.user_rows])
        is_held_out = self.hold_out.mark(events)
        is_labelled = hashes < self.labelled_share
        held_out = events.filter(is_held_out & is_labelled[events.user_rows])

        training = events.filter(~is_held_out)
        # A sampled user stays if they have training events or a profile.
        has_features = is_sampled & (users.profiles >= 0)
        rows = np.flatnonzero(training.has_events | has_features)
        # Only `rows` stay, so from here on the users are numbered anew. `EventBlock.users` holds their ids.
        training = replace(
            training.reindexed(self.to_training_index),
            users=training.users.take(rows),
            indptr=np.append(training.indptr[rows], training.indptr[-1]),  # The other users have no events.
            timeline=training.timeline._replace(period=self.period, latest=self.latest),
        )
        training_users = replace(
            self.catalogue.blank_users(training.users),
            profiles=users.profiles[rows],
            markets=users.markets[rows],
        )
        # Blocked pairs may carry over. The rules, below, exclude the items seen in the training events.
        if self.keeps_exclusions:
            kept = self._exclusions_in_training(users, held_out).take(rows)
            training_users = training_users.excluding(kept.rows, kept.indices)
        return apply_to_users(self.rules, training_users, training, self.catalogue), training, held_out

    def _exclusions_in_training(self, users: Users, held_out: EventBlock) -> Csr:
        """Return the users' excluded items in the training split's index, without the held-out pairs.

        The exclusions come from the whole log, in which a held-out item counts as seen. If it stayed
        excluded, no list could have it as a hit.
        """
        excluded = users.excluded
        item_count = excluded.width
        # Each pair of user and item becomes one integer, so that `isin` can compare pairs.
        excluded_pairs = excluded.rows.astype(np.int64) * item_count + excluded.indices
        held_out_pairs = held_out.user_rows.astype(np.int64) * item_count + held_out.items
        items = self.to_training_index.translate(excluded.indices)
        is_kept = (items != NO_ITEM) & ~np.isin(excluded_pairs, held_out_pairs)
        return keep_entries(excluded._replace(indices=items, width=len(self.catalogue)), is_kept)
