"""The hold-out splits of a dataset, which the rankers, the choice of a baseline's variant and tuning all use.

The training split is a dataset of its own, with its own catalogue, users, seen items and trends, so that
nothing from the held-out events reaches a model that is fitted on it.
"""

from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

import numpy as np

from recs_core.config.periods import Period
from recs_core.dataset.dataset import Dataset
from recs_core.dataset.hold_outs import (
    MAX_LABELLED_USERS,
    ONE_SPLIT,
    HoldOut,
    NotEnoughData,
    SplitNeeds,
    SurveyedHoldOut,
    hold_outs_for_learning,
    survey,
)
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.events import EventBlock
from recs_core.numerics.hash_sampling import hash_ids
from recs_core.numerics.holding_out import Labels, labels_in
from recs_core.numerics.item_index import NO_ITEM, ItemIndex, ItemMapping
from recs_core.numerics.matrix import keep_entries
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.rules.registry import apply_to_users, rules_of
from recs_core.rules.rule import Rule
from recs_core.spark.blocks import Blocks


class Split(NamedTuple):
    """A training split, and the held-out events of a sample of its users, in blocks that match."""

    training: Dataset
    held_out: Blocks[EventBlock]
    # The whole dataset's index, since held-out events may have items that training lacks.
    held_out_index: ItemIndex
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


def splits_for_learning(
    data: Dataset, horizon_days: float | None = None, needs: SplitNeeds = ONE_SPLIT
) -> list[Split]:
    """Split a dataset at one time or several, to train a ranker or pick a variant. The oldest split is first.

    Each split holds out `horizon_days`, by default one period. In the following split those events are
    training events, and are marked as new, so that a model can be updated from split to split. A large log
    keeps only a sample of its users, and a small one raises `NotEnoughData`.
    """
    stretches = hold_outs_for_learning(data, horizon_days, needs)
    sampling = _Sampling(
        training_share=stretches[-1].training_share,
        max_labelled_users=needs.max_cases / len(stretches),
        keeps_exclusions=False,
    )
    # Today's stock and blocked pairs say nothing of what could be chosen back then, so neither applies.
    data = replace(data, catalogue=replace(data.catalogue, eligible=np.ones(len(data.catalogue), bool)))
    earlier_cuts = [None, *(stretch.hold_out.cut for stretch in stretches[:-1])]
    return [
        _split(data, stretch, sampling, earlier_cut)
        for stretch, earlier_cut in zip(stretches, earlier_cuts, strict=True)
    ]


def split_whole(data: Dataset, hold_out: HoldOut) -> Split:
    """Split a dataset of any size, and keep all of its users, eligible items and blocked pairs.

    `hold_out` says which events are held out. Tuning uses this split, to judge lists under the shop's rules.
    """
    [surveyed] = survey(data, [hold_out])
    if not (surveyed.training_events and surveyed.labelled_users):
        raise NotEnoughData(f"the log is too small to hold out {hold_out.description}")
    return _split(data, surveyed, _Sampling(1, MAX_LABELLED_USERS, keeps_exclusions=True), earlier_cut=None)


class _Sampling(NamedTuple):
    """What a split keeps of a dataset."""

    training_share: float  # Of the users.
    max_labelled_users: float
    # Whether blocked pairs stay excluded. Seen items always follow the training events.
    keeps_exclusions: bool


def _training_catalogue(catalogue: Catalogue, surveyed: SurveyedHoldOut) -> Catalogue:
    """Keep the items that were known at the cut: those with a training event, and those published by then."""
    cut = surveyed.hold_out.cut
    catalogue = replace(catalogue.as_of(cut), is_new=~surveyed.has_training_event)
    return catalogue.take(np.flatnonzero(surveyed.has_training_event | catalogue.was_published_by(cut)))


def _split(data: Dataset, surveyed: SurveyedHoldOut, sampling: _Sampling, earlier_cut: int | None) -> Split:
    """Build the training split from a share of the users, and keep the held-out events of some of those.

    The training events after `earlier_cut` are marked as new, for an update of the earlier split's model.
    """
    hold_out = surveyed.hold_out
    catalogue = _training_catalogue(data.catalogue, surveyed)
    shift = data.latest - hold_out.cut
    period = Period(data.period.label, data.period.start - shift, data.period.end - shift)
    latest = surveyed.latest_training_time
    # Random pairs are held out of a sample of the users already.
    labelled_share = sampling.max_labelled_users / surveyed.labelled_users if hold_out.horizon else 1
    labelled_share = min(labelled_share, sampling.training_share)
    divider = _BlockDivider(
        hold_out=hold_out,
        earlier_cut=earlier_cut,
        sampling=sampling,
        labelled_share=labelled_share,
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

    counts = {
        "events": ceil(surveyed.training_events * sampling.training_share),
        "users": ceil(data.counts["users"] * sampling.training_share),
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
    labelled_users = ceil(surveyed.labelled_users * labelled_share)
    return Split(training, held_out, data.catalogue.index, hold_out.description, labelled_users)


@dataclass(frozen=True)
class _BlockDivider:
    """What a worker needs to divide one block. The period, time and catalogue are the training split's."""

    hold_out: HoldOut
    earlier_cut: int | None  # Later training events are marked as new.
    sampling: _Sampling
    labelled_share: float  # Of all users, those whose held-out events are kept.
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
        is_sampled = hashes < self.sampling.training_share
        events = events.filter(is_sampled[events.user_rows])
        is_training, is_held_out = self.hold_out.mark(events)
        is_labelled = hashes < self.labelled_share
        held_out = events.filter(is_held_out & is_labelled[events.user_rows])

        training = events.filter(is_training)
        if self.earlier_cut is not None:
            training = replace(training, is_new=training.times > self.earlier_cut)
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
        if self.sampling.keeps_exclusions:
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
