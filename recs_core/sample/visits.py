"""For a generated shop whose users come in visits, and leave after a while, as those of real shops do."""

from typing import NamedTuple

import numpy as np

_STAY_DAYS = 60
_DAYS_BETWEEN_EVENTS = 1 / (24 * 60)  # Within a visit, the events are a minute apart.


class Stays(NamedTuple):
    """When each user is a customer, in days from the log's start."""

    first_days: np.ndarray
    last_days: np.ndarray


def draw_stays(random: np.random.Generator, user_count: int, log_days: int) -> Stays:
    """Draw the part of each user's stay that the log covers. Every day then has about as many events."""
    any_day_of_the_stay = random.uniform(0, log_days, user_count)
    arrivals = any_day_of_the_stay - random.uniform(0, _STAY_DAYS, user_count)
    return Stays(np.maximum(arrivals, 0), np.minimum(arrivals + _STAY_DAYS, log_days))


def gathered_into_visits(
    random: np.random.Generator, days: np.ndarray, event_users: np.ndarray, mean_events: int
) -> np.ndarray:
    """Move each user's events together into visits of `mean_events` on average, and return their new days.

    A visit takes events that follow each other in time, so that items stay near their season.
    """
    order = np.lexsort((days, event_users))
    is_users_first = np.diff(event_users[order], prepend=-1) != 0
    starts_a_visit = is_users_first | (random.random(len(days)) < 1 / mean_events)
    starts = np.flatnonzero(starts_a_visit)
    sizes = np.diff(starts, append=len(days))
    # A visit ends at the time of any of its events. Always taking the first would empty the log's last days.
    end_days = days[order][starts + random.integers(sizes)]

    visits = np.cumsum(starts_a_visit) - 1
    later_events = (starts + sizes - 1)[visits] - np.arange(len(days))
    moved = np.empty_like(days)
    moved[order] = end_days[visits] - later_events * _DAYS_BETWEEN_EVENTS
    return moved
