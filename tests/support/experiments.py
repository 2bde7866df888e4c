"""Generated experiments, in which a few users act far more often than most, and a few orders are huge."""

import numpy as np

from recs_core.experiment.lift import CAP_QUANTILE, ArmSums, measure_lift


def capped(values):
    positive = values[values > 0]
    return np.minimum(
        values, np.quantile(positive, CAP_QUANTILE, method="inverted_cdf") if len(positive) else 0
    )


def sums_by_arm(outcomes, before, is_control):
    """Return the sums of the model's arm and of the control group, as a job makes them in Spark."""
    y, x = capped(outcomes), capped(before)
    terms = np.stack([np.ones(len(y)), y > 0, y, x, y * y, x * y, x * x])
    return [ArmSums(*(terms @ is_in_arm)) for is_in_arm in (~is_control, is_control)]


def nightly_lifts(seed, users, nights, lift=0.0, control=0.05, orders_a_day=0.05):
    """Yield what each night's run would measure of revenue. `lift` raises the model's users' orders."""
    random = np.random.default_rng(seed)
    rates = orders_a_day * random.gamma(1, size=users)
    is_control = random.random(users) < control

    def orders(expected_counts):
        buyers = np.repeat(np.arange(users), random.poisson(expected_counts))
        return buyers, 10 * (1 + random.pareto(1.8, len(buyers)))  # The values have no finite variance.

    before = np.bincount(*orders(56 * rates), users)
    buyers, values = orders(nights * rates * np.where(is_control, 1, 1 + lift))
    days = random.integers(nights, size=len(buyers))
    revenue = np.zeros(users)
    for day in range(nights):
        revenue += np.bincount(buyers[days == day], values[days == day], users)
        yield measure_lift(*sums_by_arm(revenue, before, is_control), days=day + 1)
