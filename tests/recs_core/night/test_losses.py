import numpy as np
import pytest

from recs_core.config.periods import DAY
from recs_core.night.losses import SampledLists, judge, list_worths
from recs_core.numerics.events import NEVER


def sample(idle_days, carried):
    times = np.array([NEVER if days is None else (100 - days) * DAY for days in idle_days])
    return SampledLists(times, np.ones(len(times)), np.array(carried, float))


def verdict(lists, max_loss):
    return judge(lists, first_time=DAY, latest=100 * DAY, max_loss=max_loss)


def test_a_lists_worth_discounts_its_scores_by_rank_and_ignores_negative_ones():
    worths = list_worths(np.array([0, 0, 2]), np.array([1, 3, 1]), np.array([0.5, 0.4, -1]), 3)
    assert worths.tolist() == pytest.approx([0.7, 0, 0])


def test_a_user_counts_by_their_chance_of_coming_back():
    assert verdict(sample([0, 3], [1, 0.5]), 0.2) == (pytest.approx(0.1), None)
    assert verdict(sample([0, 3], [0.5, 1]), 0.5) == (pytest.approx(0.4), None)
    assert verdict(sample([0, None], [1, 0]), 0.5).loss == pytest.approx(0.01 / 1.01)


def test_a_carried_list_that_scores_higher_hides_no_other_loss():
    assert verdict(sample([0, 0], [2, 0.5]), 1).loss == pytest.approx(0.25)


def test_the_least_idle_lists_are_made_anew_until_half_of_the_limit_is_left():
    lists = sample([99, 0, 9, 1], [0, 1, 0, 0])  # The losses are 0.6%, 0, 6.2% and 31%.
    assert verdict(lists, 0.2).remake_from == 99 * DAY
    assert verdict(lists, 0.1).remake_from == 91 * DAY
    assert verdict(lists, 0.01).remake_from == DAY
    assert verdict(sample([None, 0], [0, 1]), 0.001).remake_from == NEVER


def test_a_sample_without_lists_passes():
    assert verdict(sample([], []), 0.01) == (0, None)
