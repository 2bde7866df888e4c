"""What the ranker knows of each item, whoever asks: how it is trending, how old it is, and who chooses it."""

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.events import EventBlock
from recs_core.numerics.matrix import keep_entries, mark_heaviest
from recs_core.numerics.own_items import FACTS, OwnItems
from recs_core.numerics.profiles import Profiles
from recs_core.numerics.sparse import Csr

_HALF_LIVES = {"6_hours": 0.25, "day": 1, "3_days": 3, "week": 7, "month": 30, "season": 120, "ever": np.inf}
_NEWCOMER_HALF_LIVES = {"newcomers_week": 7, "newcomers_month": 30}
_TRENDS = [*_HALF_LIVES, *_NEWCOMER_HALF_LIVES]
SUMS = [*_TRENDS, "repeaters", "events", "weight"]
_PRIOR_USERS, _PRIOR_EVENTS = 0.3, 5  # What an item is credited with, so that a rare one is not extreme.
_FEATURE_ENTRIES = 32


def item_sums(own: OwnItems, events: EventBlock) -> np.ndarray:
    """Sum a block's part of `SUMS` for each item."""
    facts, owners = dict(zip(FACTS, own.facts.T, strict=True)), own.matrix("days", 0).rows
    joined = np.zeros(len(events.users), np.float32)
    np.maximum.at(joined, owners, facts["first_days"])
    on_first_day = joined[owners] - facts["first_days"] < 1
    by_pair = [
        *(np.exp2(-facts["days"] / days) for days in _HALF_LIVES.values()),
        *(on_first_day * np.exp2(-facts["first_days"] / days) for days in _NEWCOMER_HALF_LIVES.values()),
        facts["events"] > 1,
        facts["events"],
    ]
    sums = [np.bincount(own.items, x, events.catalogue_size) for x in by_pair]
    sums.append(np.bincount(events.items, np.maximum(events.weights, 0), events.catalogue_size))
    return np.stack(sums, axis=1, dtype=float)


def item_extremes(own: OwnItems, items: int) -> np.ndarray:
    """Find the days since each item's first event, and minus those since its latest. Both are maxima."""
    extremes = np.full((2, items), -np.inf, np.float32)
    np.maximum.at(extremes[0], own.items, own.matrix("first_days", items).values)
    np.maximum.at(extremes[1], own.items, -own.matrix("days", items).values)
    return extremes.T.copy()


def item_signals(sums: np.ndarray, extremes: np.ndarray) -> dict[str, np.ndarray]:
    """Make signals of all blocks' figures. They are shares, so that they mean the same in a busier month."""
    total = dict(zip(SUMS, sums.T, strict=True))
    logs = {
        name: np.log((total[name] + _PRIOR_USERS) / np.sum(total[name] + _PRIOR_USERS)) for name in _TRENDS
    }
    # An item without events counts as old and idle. As the youngest, it would pass for a fresh release.
    span = max(extremes[:, 0].max(), 0)
    age, idle = np.where(np.isfinite(extremes), np.abs(extremes), span).T
    signals = {
        **logs,
        "rising": logs["3_days"] - logs["month"],
        "in_season": logs["week"] - logs["ever"],
        "for_newcomers": logs["newcomers_month"] - logs["month"],
        "age": np.log1p(age),
        "relative_age": age / (span or 1),
        "idle": np.log1p(idle),
        "mean_weight": np.log(_against_the_mean(total["weight"], total["events"])),
        "repeat_rate": _against_the_mean(total["repeaters"], total["ever"]),
    }
    return {name: values.astype(np.float32) for name, values in signals.items()}


def as_quantiles(values: np.ndarray) -> np.ndarray:
    """Replace each number by its share of smaller ones, and a missing one by a half."""
    known = np.sort(values[~np.isnan(values)])
    places = np.searchsorted(known, values, "left") + np.searchsorted(known, values, "right")
    return np.where(np.isnan(values), 0.5, places / max(2 * len(known), 1)).astype(np.float32)


def feature_rows(profiles: Profiles, of_items: np.ndarray) -> Csr:
    """Make a short unit vector of each item's features, in which rare values count most."""
    tokens, dense = profiles.joined()
    holders = np.bincount(tokens.indices, profiles.members[tokens.rows], tokens.width)
    tokens = tokens.scaled(np.ones(tokens.height), np.log((1 + profiles.members.sum()) / (1 + holders)))
    # A random projection keeps cosines roughly, at a cost that does not grow with the embedding.
    projection = np.random.default_rng(0).standard_normal((dense.shape[1], _FEATURE_ENTRIES), np.float32)
    parts = (
        keep_entries(tokens, mark_heaviest(tokens, _FEATURE_ENTRIES)),
        sparse.from_scipy(dense @ projection),
    )
    return _unit_rows(sparse.side_by_side(len(profiles), list(map(_unit_rows, parts)))).take_or_empty(
        of_items
    )


def _unit_rows(matrix: Csr) -> Csr:
    squares = matrix.with_values(matrix.values**2).row_sums()
    return matrix.scaled(sparse.inverse_root(squares), np.ones(matrix.width))


def _against_the_mean(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Compute each item's smoothed mean, as a multiple of the mean over all items."""
    if not sums.any():
        return np.ones(len(sums))
    return (sums * counts.sum() / sums.sum() + _PRIOR_EVENTS) / (counts + _PRIOR_EVENTS)
