"""The one sentence that says whether the lists have been shown to pay."""

import math

from recs_core.experiment.lift import MIN_ACTIVE_USERS, MIN_DAYS, Lift, days_until_shown

# While the measured lift is not above zero, the wait is for this one, or for the largest still likely.
_LIFT_WORTH_FINDING = 0.05
_LONGEST_WAIT_DAYS = 365


def verdict(lift: Lift | None, measure: str, days: float) -> str:
    """Sum up the lift in a `measure`, "events" or "revenue", after so many days."""
    if days < MIN_DAYS:
        return (
            f"It is too early to tell whether the lists pay: the first figures take {_days(MIN_DAYS - days)}."
        )
    if lift is None:
        return (
            "It is too early to tell whether the lists pay: "
            f"that takes more users with {measure}, and at least {MIN_ACTIVE_USERS} in each group."
        )

    low, high = lift.interval
    figures = f"{measure} per user {lift.estimate:+.1%}, between {low:+.1%} and {high:+.1%}"
    if low > 0:
        return f"The lists have been shown to pay: {figures}."
    if high < 0:
        return f"The lists have been shown to do worse than an unknown visitor's list: {figures}."

    sought = lift.estimate if lift.estimate > 0 else min(_LIFT_WORTH_FINDING, high)
    more_days = days_until_shown(sought, lift.standard_error, days, _LONGEST_WAIT_DAYS)
    wait = f"about {_days(more_days)}" if more_days else "over a year, or a larger control group"
    return (
        f"The lists have not yet been shown to pay ({figures}), "
        f"and showing a lift of {sought:.1%} may take {wait}."
    )


def _days(count: float) -> str:
    """Write a wait, such as "3 more days"."""
    whole_days = math.ceil(count)
    return "1 more day" if whole_days == 1 else f"{whole_days} more days"
