import numpy as np
import pytest

from recs_core.experiment.lift import MIN_DAYS, ArmSums, Lift, days_until_shown, measure_lift, nightly_z
from recs_core.experiment.verdict import verdict
from tests.support.experiments import nightly_lifts, sums_by_arm


def covers(interval, value=0):
    return interval[0] <= value <= interval[1]


@pytest.mark.slow
def test_without_an_effect_both_intervals_cover_zero_in_95_of_100_experiments():
    on_the_last_night = on_every_night = 0
    for seed in range(1000):
        lifts = list(nightly_lifts(seed, users=6000, nights=56))
        on_the_last_night += covers(lifts[-1].single_look_interval)
        on_every_night += all(covers(lift.interval) for lift in lifts if lift)

    assert 930 <= on_the_last_night <= 970
    assert 930 <= on_every_night <= 970


def test_a_planted_lift_of_5_percent_is_found():
    *_, lift = nightly_lifts(seed=0, users=300_000, nights=28, lift=0.05, orders_a_day=0.15)

    assert lift.interval[0] > 0
    assert covers(lift.interval, 0.05)


def test_a_random_walk_that_is_watched_for_two_years_leaves_the_interval_in_under_5_percent():
    days = np.arange(1, 731)
    walks = np.random.default_rng(0).standard_normal((10_000, len(days)), np.float32).cumsum(axis=1)

    is_outside = np.abs(walks) > np.sqrt(days) * [nightly_z(day) for day in days]

    assert 0.04 < is_outside[:, MIN_DAYS - 1 :].any(axis=1).mean() < 0.05


def test_what_users_did_before_narrows_the_interval_and_takes_out_a_chance_gap():
    random = np.random.default_rng(0)
    before = random.uniform(1, 9, 4000)
    outcomes = before + random.uniform(0, 1, 4000)
    is_control = random.random(4000) < np.where(before > 5, 0.25, 0.5)

    adjusted = measure_lift(*sums_by_arm(outcomes, before, is_control), days=7)
    plain = measure_lift(*sums_by_arm(outcomes, 0 * before, is_control), days=7)

    assert covers(adjusted.interval)
    assert not covers(plain.interval)
    assert adjusted.standard_error < plain.standard_error / 5


def test_the_lift_is_a_share_of_the_control_groups_mean():
    is_control = np.arange(1000) < 100

    lift = measure_lift(*sums_by_arm(np.where(is_control, 4.0, 5.0), np.zeros(1000), is_control), days=7)

    assert lift.estimate == pytest.approx(0.25)


def test_the_interval_clears_zero_when_the_estimate_clears_its_errors():
    is_control = np.arange(1000) < 100
    spread = np.resize([-3.0, 3.0], 1000)

    for gap in np.arange(0.5, 1.2, 0.02):
        outcomes = 4 + spread + gap * ~is_control
        lift = measure_lift(*sums_by_arm(outcomes, np.zeros(1000), is_control), days=7)

        assert (lift.interval[0] > 0) == (lift.estimate > nightly_z(7) * lift.standard_error)


@pytest.mark.parametrize(("active_users", "days"), [(49, 30), (500, 6.9)])
def test_there_is_no_interval_from_few_users_or_days(active_users, days):
    arm = ArmSums(1000, active_users, active_users, 0, active_users, 0, 0)

    assert measure_lift(arm, arm, days) is None


def test_half_the_lift_takes_over_four_times_as_long():
    days = [10 + days_until_shown(lift, 0.02, days=10, horizon=999) for lift in (0.04, 0.02)]

    assert 4 * days[0] < days[1] < 7 * days[0]


@pytest.mark.parametrize(
    ("estimate", "error", "days", "words"),
    [
        (None, 0, 4.5, "the first figures take 3 more days."),
        (None, 0, 9, "more users with revenue, and at least 50 in each group."),
        (0.1, 0.01, 9, "have been shown to pay: revenue per user +10.0%, between +7.0% and +13.0%."),
        (-0.1, 0.01, 9, "shown to do worse"),
        (0.02, 0.01, 9, "showing a lift of 2.0% may take about 9 more days."),
        (-0.01, 0.01, 9, "and +2.0%), and showing a lift of 2.0% may"),
        (-0.01, 0.2, 9, "showing a lift of 5.0% may take over a year, or a larger control group."),
    ],
)
def test_the_verdict(estimate, error, days, words):
    lift = estimate and Lift(estimate, (estimate - 3 * error, estimate + 3 * error), (0, 0), error)

    assert words in verdict(lift, "revenue", days)
