"""The checks that an input batch belongs to its history, which come before the batch is committed.

They catch another shop's file, swapped columns, ids in a new format, and a whole log with shifted times.
"""

from collections.abc import Iterator
from typing import NamedTuple

from recs_core.columns import ITEM, USER
from recs_core.guard.alarms import Alarm, has_fallen
from recs_core.guard.calendar import DailyCounts, date_of

OVERRIDE = ("guard.same_shop=false",)
MIN_IDS = 10  # Fewer users or items prove nothing.
_MIN_SHARE_OF_USUAL = 0.1  # Of the known ids that the history leads one to expect.
_MIN_FOREIGN_SHARE = 0.05
_FOREIGN_MULTIPLE = 2  # Of the share of events that a new user has with a new item by chance.
_FOREIGN_SHARE_WITHOUT_A_PAST = 0.9
_MIN_BACKDATED_DAYS = 3
_MIN_BACKDATED_EVENTS = 100
_MAX_BACKDATED_SHARE = 0.5  # Of the stored events of the same days.


class IdCounts(NamedTuple):
    """How many distinct users or items some events have, and how many of those were seen before."""

    distinct: int
    known: int

    @property
    def known_share(self) -> float:
        return self.known / self.distinct


class Overlap(NamedTuple):
    """What an input batch's new events share with the history.

    An event is *foreign* if nothing ties its item to the history: the item is unknown, and so are all the
    users who had it, and all the other items of those users.
    """

    events: int
    ids: dict[str, IdCounts]  # By role: `USER` and `ITEM`.
    foreign_events: int
    foreign_users: int
    foreign_items: int


# By role, the stretch of the history that had the smallest share of known ids. A stretch is as long as the
# input batch. A role is missing if the history is too short to tell.
UsualIds = dict[str, IdCounts]


def needs_the_past(overlap: Overlap) -> bool:
    """Say whether any history could fail these events. Most nights pass without a look at what is usual."""
    nothing_is_ever_new = {role: IdCounts(ids.distinct, ids.distinct) for role, ids in overlap.ids.items()}
    return bool(check_ids(overlap, nothing_is_ever_new))


def check_ids(overlap: Overlap, usual: UsualIds) -> list[Alarm]:
    """Refuse new events whose users or items are far less familiar than this log's ever were."""
    alarms = [*_check_foreign_events(overlap, usual), *_check_known_ids(overlap, usual)]
    return alarms[:1]  # The findings have one cause.


def check_backdating(new: DailyCounts, stored: DailyCounts) -> list[Alarm]:
    """Refuse new events that would swell the history's earlier days by more than late events do."""
    last_settled_day = max(stored) - 2
    days = [day for day in new if day in stored and day <= last_settled_day]
    new_count = sum(new[day] for day in days)
    stored_count = sum(stored[day] for day in days)
    is_large = len(days) >= _MIN_BACKDATED_DAYS and new_count >= _MIN_BACKDATED_EVENTS
    if not is_large or new_count <= _MAX_BACKDATED_SHARE * stored_count:
        return []
    finding = (
        f"The delivery adds {new_count:,} events to days from {date_of(min(days))} to {date_of(max(days))}, "
        f"of which the history already has {stored_count:,}. It may be another shop's, or the same events "
        "with other times or ids. Give each shop a history.path and an output.path of its own."
    )
    return [Alarm(finding, OVERRIDE)]


def _check_known_ids(overlap: Overlap, usual: UsualIds) -> Iterator[Alarm]:
    """Notice that hardly any user, or hardly any item, is known."""
    for role, usual_ids in usual.items():
        ids = overlap.ids[role]
        # A rush of newcomers adds no known ids, so more ids than usual raise no expectation.
        expected = usual_ids.known_share * min(ids.distinct, usual_ids.distinct)
        if has_fallen(ids.known, expected, _MIN_SHARE_OF_USUAL):
            finding = (
                f"The history knows {ids.known:,} of the {ids.distinct:,} {role}s in the delivery's new "
                f"events, and usually {usual_ids.known_share:.0%} or more. Check that the delivery is this "
                "shop's, that its columns are not swapped, and that its ids are written as before."
            )
            yield Alarm(finding, OVERRIDE)


def _check_foreign_events(overlap: Overlap, usual: UsualIds) -> Iterator[Alarm]:
    """Notice a group of users and items with no tie to the history, even beside the night's own events."""
    if min(overlap.foreign_users, overlap.foreign_items) < MIN_IDS:
        return
    if USER in usual and ITEM in usual:
        share_by_chance = (1 - usual[USER].known_share) * (1 - usual[ITEM].known_share)
        allowed_share = _MIN_FOREIGN_SHARE + _FOREIGN_MULTIPLE * share_by_chance
    else:
        allowed_share = _FOREIGN_SHARE_WITHOUT_A_PAST
    if overlap.foreign_events > allowed_share * overlap.events:
        finding = (
            f"Of the delivery's {overlap.events:,} new events, {overlap.foreign_events:,} are of a group "
            f"that shares no user or item with the history: {overlap.foreign_users:,} users and "
            f"{overlap.foreign_items:,} items. Check that no columns are swapped, and give each shop a "
            "history.path and an output.path of its own."
        )
        yield Alarm(finding, OVERRIDE)
