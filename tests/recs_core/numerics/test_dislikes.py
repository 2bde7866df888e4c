import numpy as np
import pytest

from recs_core.numerics.dislikes import WeightSummary, disliked_items, min_liked_rating
from tests.support.events import histories


@pytest.mark.parametrize(
    ("weights", "min_rating", "is_disliked"),
    [
        ([1, -1], None, True),
        ([0.1, 1, 0.1, -1, 0.1], None, True),
        ([0.1] * 30 + [-1], None, True),
        ([1, 5, -5], None, True),
        ([0.1, 0], None, True),
        ([0.1], None, False),
        ([5, -1], None, False),
        ([1, 1, -1], None, False),
        ([1, -1, 1], None, False),
        ([0, 1], None, False),
        ([1], 2.5, True),
        ([5, 2], 2.5, True),
        ([1, 3], 2.5, False),
    ],
)
def test_an_item_is_disliked_if_sent_back_or_last_rated_low(weights, min_rating, is_disliked):
    disliked = disliked_items(histories([4], weights, []), min_rating)
    assert disliked.has_entries.tolist() == [False, is_disliked, False]


def test_a_negative_weight_is_the_last_word_if_only_the_latest_event_counts():
    assert disliked_items(histories([5, -1], repeats="latest"), None).has_entries.tolist() == [True]


def test_a_block_without_events_has_no_dislikes():
    assert disliked_items(histories([]), 2.5).has_entries.tolist() == [False]


@pytest.mark.parametrize(
    ("sql", "weights", "expected"),
    [
        ("rating", [1, 1, 2, 5], 2.5),
        ("CAST(numStars AS double)", [1, 4], 2),
        ("score", [1, 4, 4, 5, 5], 2.5),
        ("weight", [0, 7, 8, 9, 10], 5),
        ("weight", [1, 2, 3, 4, 5], None),
        ("weight", [0.1, 1, 1, 1], None),
        ("weight", [1, 12, 12, 12], None),
        ("Quantity", [1, 4, 4, 5, 5], None),
        ("operating_hours", [1, 1, 5], None),
        ("CASE kind WHEN 'rating' THEN 5 ELSE 1 END", [1, 5, 5, 5], None),
    ],
)
def test_ratings_are_told_from_quantities_and_kinds_of_event(sql, weights, expected):
    blocks = np.split(np.float32(weights), [0, 1])
    summary = WeightSummary.combine([WeightSummary.of(block) for block in blocks])
    assert min_liked_rating(sql, summary) == expected
