from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from recs_core.night.outdated import has_left_a_category, outdated_items
from recs_core.numerics.catalogue import Catalogue

EARLIER = replace(
    Catalogue.of(pa.array(["egg", "jam", "tea"])),
    eligible=np.array([True, True, False]),
    markets=np.array([[0b11], [0b01], [0b01]], np.uint64),
    is_new=np.array([False, True, False]),
    profiles=np.zeros(3, np.int32),
)


@pytest.mark.parametrize(
    ("changes", "outdated"),
    [
        ({}, []),
        ({"eligible": np.array([False, True, True])}, ["egg"]),
        ({"markets": np.array([[0b10], [0b11], [0b10]], np.uint64)}, ["egg"]),
        ({"categories": np.array([-1, 0, 0], np.int32)}, ["jam"]),
        ({"boosts": np.array([0.5, 1, 1], np.float32)}, ["egg"]),
        ({"is_new": np.zeros(3, bool)}, ["jam"]),
    ],
)
def test_an_item_is_outdated_if_a_list_that_holds_it_may_break_a_rule(changes, outdated):
    in_another_order = replace(EARLIER, **changes).take(np.array([2, 0, 1]))
    is_outdated = outdated_items(EARLIER, in_another_order, keeps_new_item_slots=True)
    assert EARLIER.ids.filter(is_outdated).to_pylist() == outdated


def test_an_item_that_is_gone_is_outdated_and_a_first_event_matters_only_for_slots():
    catalogue = replace(EARLIER, is_new=np.zeros(3, bool)).take(np.array([1, 2]))
    assert outdated_items(EARLIER, catalogue, keeps_new_item_slots=False).tolist() == [True, False, False]


def test_renumbered_categories_outdate_only_the_items_that_have_moved():
    earlier = replace(Catalogue.of(pa.array(range(6))), categories=np.array([0, 0, 1, 1, 1, 2], np.int32))
    catalogue = replace(earlier, categories=np.array([1, 2, 2, 2, 2, -1], np.int32))
    assert np.flatnonzero(outdated_items(earlier, catalogue, keeps_new_item_slots=False)).tolist() == [1]


@pytest.mark.parametrize(
    ("categories", "has_left"),
    [([1, 1, 0], False), ([0, 0, 0], False), ([0, 2, 1], True), ([0, 0, -1], True)],
)
def test_only_an_item_that_leaves_its_category_makes_room_under_the_cap(categories, has_left):
    earlier = replace(EARLIER, categories=np.array([0, 0, 1], np.int32))
    assert (
        has_left_a_category(earlier, replace(earlier, categories=np.array(categories, np.int32))) == has_left
    )
