import pytest

from recs_core.guard.calendar import DailyCounts
from recs_core.guard.input_batch_checks import IdCounts, Overlap, check_backdating, check_ids, needs_the_past

SHOP = {"user": IdCounts(100, 80), "item": IdCounts(200, 195)}
NEWS = {"user": IdCounts(100, 0), "item": IdCounts(50, 10)}  # Anonymous readers, and new articles each day.


def overlap(users, items, foreign=(0, 0, 0)):
    return Overlap(1000, {"user": IdCounts(*users), "item": IdCounts(*items)}, *foreign)


@pytest.mark.parametrize(
    ("night", "usual", "finding"),
    [
        (overlap((100, 0), (200, 0), (1000, 100, 200)), SHOP, "shares no user or item"),
        (overlap((100, 0), (200, 0), (1000, 100, 200)), {}, "shares no user or item"),
        (overlap((130, 80), (240, 195), (200, 30, 40)), SHOP, "shares no user or item"),
        (overlap((100, 80), (200, 2)), SHOP, "knows 2 of the 200 items"),
        (overlap((100, 0), (200, 195)), SHOP, "knows 0 of the 100 users"),
        (overlap((100, 80), (200, 195)), SHOP, None),
        (overlap((5000, 90), (200, 195)), SHOP, None),
        (overlap((4, 0), (5, 0), (1000, 4, 5)), SHOP, None),
        (overlap((100, 0), (50, 8), (600, 60, 30)), NEWS, None),
    ],
    ids=[
        "another shop",
        "another shop on the second night",
        "another shop's file beside the night's own",
        "items in a new format",
        "users in a new format",
        "an ordinary night",
        "a rush of newcomers",
        "too few to tell",
        "news",
    ],
)
def test_a_nights_ids_are_judged_by_the_logs_own_past(night, usual, finding):
    alarms = check_ids(night, usual)
    assert [finding in alarm.finding for alarm in alarms] == ([True] if finding else [])
    assert needs_the_past(night) or not alarms


@pytest.mark.parametrize(
    ("new", "is_refused"),
    [
        (dict.fromkeys(range(30), 100), True),
        (dict.fromkeys(range(30), 10), False),
        (dict.fromkeys(range(10, 15), 100), False),
        (dict.fromkeys(range(-30, 0), 100), False),
    ],
    ids=["the same days again", "late events", "days that were missing", "an older part of the log"],
)
def test_stored_days_may_not_double(new, is_refused):
    stored = DailyCounts({day: 100 for day in range(30) if day not in range(10, 15)})
    assert bool(check_backdating(DailyCounts(new), stored)) == is_refused
