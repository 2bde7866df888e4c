"""The lift of the model's arm over the control group, with its intervals. docs/experiments.md has the method.

Each user has an *outcome* y, such as their revenue during the experiment, and the same figure x for the weeks
before it. The part of y that x predicts is taken out (CUPED), which leaves the lift as it is and narrows its
interval.
"""

import math
from typing import NamedTuple

CAP_QUANTILE = 0.99  # Of the outcomes above zero. Larger ones are cut to it, or one user could decide.
MIN_DAYS = 7  # Every weekday has then been seen.
MIN_ACTIVE_USERS = 50  # In each arm. With fewer, a mean is too far from normal.
_SINGLE_LOOK_Z = 1.96

Interval = tuple[float, float]


class ArmSums(NamedTuple):
    """Sums over one arm's users, of their capped y and x."""

    users: int
    active_users: int  # Those whose y is above zero.
    y: float
    x: float
    yy: float
    xy: float
    xx: float


class Lift(NamedTuple):
    """By what share the model's users' outcome exceeds the control group's: 0.05 is 5% more."""

    estimate: float
    interval: Interval  # Holds at 95% for a reader who looks every night.
    single_look_interval: Interval  # Holds at 95% on a day that was chosen beforehand.
    standard_error: float  # Like the estimate, a share of the control group's mean.


def measure_lift(model: ArmSums, control: ArmSums, days: float) -> Lift | None:
    """Estimate the lift after so many days, or return None if it is too early for an interval."""
    if days < MIN_DAYS or min(model.active_users, control.active_users) < MIN_ACTIVE_USERS:
        return None

    # Regress the outcome y on the earlier figure x, over both arms. `slope` * x is the part that x predicts.
    both = ArmSums(*(ours + theirs for ours, theirs in zip(model, control, strict=True)))  # type: ignore[arg-type]
    mean_y = both.y / both.users
    mean_x = both.x / both.users
    variance_x = both.xx / both.users - mean_x**2
    covariance = both.xy / both.users - mean_x * mean_y
    slope = covariance / variance_x if variance_x > 0 else 0

    difference = (model.y - slope * model.x) / model.users - (control.y - slope * control.x) / control.users
    # The variance comes from both arms. A small arm's own is too low whenever it lacks the big spenders.
    variance = max(both.yy / both.users - mean_y**2 - slope * covariance, 0)
    error = math.sqrt(variance * (1 / model.users + 1 / control.users))
    model_share = model.users / both.users

    def control_mean(gap: float) -> float:
        """Return the control group's mean, if the model's arm is ahead of it by this gap."""
        return mean_y - model_share * gap

    def as_lift(gap: float) -> float:
        return gap / control_mean(gap)

    nightly_margin = nightly_z(days) * error
    if control_mean(difference + nightly_margin) <= 0:  # The interval would have no upper end.
        return None
    single_margin = _SINGLE_LOOK_Z * error
    return Lift(
        estimate=as_lift(difference),
        interval=(as_lift(difference - nightly_margin), as_lift(difference + nightly_margin)),
        single_look_interval=(as_lift(difference - single_margin), as_lift(difference + single_margin)),
        standard_error=error / control_mean(difference),
    )


def nightly_z(days: float) -> float:
    """Return the interval's half width in standard errors, for a reader who looks every night.

    Each look is another chance of a false finding, so the width is over 1.96, and grows slowly. The constants
    are such that a random walk which is watched from its seventh step on ever leaves the interval in under 5%
    of cases.
    """
    return math.sqrt(6.5 + 2 * math.log1p(days / 20))


def days_until_shown(lift: float, standard_error: float, days: float, horizon: int) -> int | None:
    """Estimate in how many more days a lift of this size would clear its interval. None is past `horizon`.

    It assumes that the error falls with the root of the time, which holds if days are independent.
    """
    for more_days in range(1, horizon + 1):
        total_days = days + more_days
        if lift > nightly_z(total_days) * standard_error * math.sqrt(days / total_days):
            return more_days
    return None
