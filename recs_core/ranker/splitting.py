"""The log as it stood one horizon ago, and what a sample of its users chose next.

Nothing later reaches the past: it has its own catalogue, users, seen items and trends.
"""

from collections.abc import Callable
from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recs_core.config import DAY, Period, moment
from recs_core.data import Dataset
from recs_core.engine import Blocks, Totals
from recs_core.kernels import EventBlock, Users, positions
from recs_core.kernels.draws import draws_of
from recs_core.model import Fitted
from recs_core.ranker.kernels.holding_out import Choices, as_past, choices_in, is_choice, random_pairs
from recs_core.rules.rule import rules_of

SAMPLED_USERS = 15_000
FEWEST_USERS = 200  # Who chose something. With fewer, neither what is learned nor its check means much.
_LEAST_PAST = 0.1  # Of the events. A thinner past is too unlike the log that the ranker would serve.
# A larger past keeps a share of its users. Below the least share, its graphs would be too unlike the whole.
_PAST_EVENTS, _LEAST_SHARE = 2_000_000, 0.2
_CENTURY = 36_500
_NEVER = np.iinfo(np.int64).min


class Unlearnable(Exception):
    """The log cannot teach a ranker, for the reason given."""


class Split(NamedTuple):
    """The past, and the choices that came after it, block by block."""

    past: Dataset
    later: Blocks[EventBlock]  # The sampled users' events after the split.
    places: np.ndarray  # Where the past has each item of those events, or −1.
    held_out: str  # What the choices are, in words.
    users: int  # About how many made them.

    def choices(self, usual: dict[str, str | None] | None = None) -> Blocks[Choices]:
        """Gather the choices. A model with contexts gives its `usual` one."""
        places, seed = self.later.broadcast(self.places), self.past.settings.seed
        return self.later.map(lambda later: choices_in(later, seed, places.value, usual))

    def asked(
        self, fitted: Fitted, usual: dict[str, str | None] | None = None
    ) -> Blocks[tuple[Users, Choices]]:
        """Look up the sampled users in a model of the past, and number their choices as it does."""
        found = positions(self.past.catalogue.ids, fitted.catalogue.ids)
        places = self.later.broadcast(np.append(found, np.int32(-1)))

        def look_up(block: tuple[Users, Choices]) -> tuple[Users, Choices]:
            users, choices = block
            weights = choices.weights._replace(indices=places.value[choices.weights.indices])
            asked = replace(users.find(choices.users), contexts=choices.contexts)
            return asked, choices._replace(weights=weights)

        return fitted.users.zip(self.choices(usual)).map(look_up)


def split(data: Dataset, horizon_days: float | None = None) -> Split:
    """Hold out the last days of the log, by default one period's, or random pairs if it has no times."""
    seed = data.settings.seed
    if not data.settings.events.time:
        share = SAMPLED_USERS / data.counts["users"]
        return _split(data, lambda x: random_pairs(x, share, seed), "a fifth of the sampled users' items")
    horizon = ceil(min(horizon_days, _CENTURY) * DAY) if horizon_days else data.period.end - data.period.start
    time = data.latest - horizon
    words = f"the events after {moment(time):%Y-%m-%d %H:%M} UTC"
    return _split(data, lambda x: x.times > time, words, horizon)


def _split(data: Dataset, is_held: Callable[[EventBlock], np.ndarray], words: str, horizon: int = 0) -> Split:
    last_times, past_events, choosers = _survey(data, is_held)
    if past_events < _LEAST_PAST * data.counts["events"]:
        raise Unlearnable(
            f"the log is too short: {1 - past_events / data.counts['events']:.0%} of it is {words}. "
            "A smaller ranker.horizon_days may suit it"
        )
    if choosers < FEWEST_USERS:
        raise Unlearnable(
            f"the log is too small: {words} are of {choosers:,} users, and it takes {FEWEST_USERS}"
            + ". A larger ranker.horizon_days may suit it" * bool(horizon)
        )

    kept, settings, latest = last_times > _NEVER, data.settings, int(last_times.max())
    # What is in stock today says nothing of what could be chosen then.
    catalogue = replace(data.catalogue, eligible=np.ones_like(kept)).take(np.flatnonzero(kept))
    period = Period(data.period.label, data.period.start - horizon, data.period.end - horizon)
    places = np.where(kept, np.cumsum(kept) - 1, -1).astype(np.int32)
    known = data.events.broadcast((places, replace(catalogue, labels=pa.nulls(0)), rules_of(settings)))
    past_share, seed = max(_PAST_EVENTS / past_events, _LEAST_SHARE), settings.seed
    asked_share = min(SAMPLED_USERS / choosers if horizon else 1, past_share)

    def divided(block: tuple[Users, EventBlock]) -> tuple[Users, EventBlock, EventBlock]:
        (users, events), (places, catalogue, rules) = block, known.value
        draws = draws_of(events.users, seed)
        is_sampled = draws < past_share
        events = events.only(is_sampled[events.owners])
        held = is_held(events)
        earlier = events.only(~held)
        rows = np.flatnonzero(earlier.has_events | (is_sampled & (users.profiles >= 0)))
        timeline = events.timeline._replace(period=period, latest=latest)
        earlier = as_past(earlier, rows, places, timeline)
        blank = Users.unknown(earlier.users, *catalogue.tags.shape)
        users = replace(blank, profiles=users.profiles[rows], tags=users.tags[rows])
        for rule in rules:
            users = rule.on_users(users, earlier, pa.table({}), catalogue)
        later = events.only(held & (draws < asked_share)[events.owners])
        return users, earlier, later

    users, events, later = data.users.zip(data.events).cache_each("the past", divided, 3)
    counts = {"events": ceil(past_events * min(past_share, 1)), "items": len(catalogue)}
    past = replace(data, period=period, latest=latest, catalogue=catalogue, events=events, users=users)
    return Split(
        replace(past, counts=counts, trends={}),
        later,
        places,
        words,
        ceil(choosers * min(asked_share, 1)),
    )


def _survey(data: Dataset, is_held: Callable[[EventBlock], np.ndarray]) -> tuple[np.ndarray, int, int]:
    """Find each item's last time in the past, count the past's events, and count the users who then chose."""

    def look(events: EventBlock) -> tuple[Totals, Totals]:
        held, last_times = is_held(events), np.full(events.catalogue_size, _NEVER)
        np.maximum.at(last_times, events.items[~held], events.times[~held])
        choosers = np.count_nonzero(np.bincount(events.owners[held & is_choice(events)]))
        return Totals.of(last_times, np.maximum, _NEVER), Totals.of(np.array([np.sum(~held), choosers]))

    last_times, counts = data.events.cache_each("survey of the past", look, 2)
    past_events, choosers = counts.reduce((2,)).tolist()
    return last_times.reduce((len(data.catalogue),)), past_events, choosers
