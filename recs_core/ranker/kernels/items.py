"""The signals that depend only on the item: how it is trending, how old it is, and who chooses it."""

import numpy as np

from recs_core.config.periods import DAY
from recs_core.numerics import sparse
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.events import EventBlock
from recs_core.numerics.matrix import keep_entries, mark_heaviest
from recs_core.numerics.own_items import FACTS, OwnItems
from recs_core.numerics.profiles import Profiles
from recs_core.numerics.sparse import Csr
from recs_core.ranker.kernels.signal_set import HALF_LIVES, SignalSet

# These trends count only the *newcomers*: users who had the item within a day of their very first event.
_NEWCOMER_HALF_LIVES = {"newcomers_week": 7, "newcomers_month": 30}
_MAX_HALF_LIVES = 60  # An older event adds nothing to a trend that a float32 could show.

# Every item is credited with this many users and events, so that a rare item's signals are not extreme.
_PRIOR_USERS = 0.3
_PRIOR_EVENTS = 5
_MAX_FEATURE_ENTRIES = 32  # Of an item's tokens, and again of its embedding.


def sum_names(signal_set: SignalSet) -> list[str]:
    """Name the columns of `item_sums`."""
    kinds = [f"kind_{kind}" for kind in signal_set.kinds]
    return [*signal_set.trends, *_NEWCOMER_HALF_LIVES, "repeaters", "events", "weight", *kinds]


def item_sums(own_items: OwnItems, events: EventBlock, signal_set: SignalSet) -> np.ndarray:
    """Return one block's part of the items' totals, as items × `sum_names`. The blocks' parts add up.

    The ranker's item signals are made from them. The columns count an item's users at several half-lives, and
    likewise its *newcomers*, who had it within a day of their very first event. Then come the users
    who had it more than once, its events, their weight, and its users with an event of each kind.

    `own_items` has *facts* for each pair of a user and an item, such as the ages of its first and latest
    event.
    """
    item_count = events.catalogue_size
    facts = dict(zip(FACTS, own_items.facts.T, strict=True))
    # Like all facts, these have a value for each pair of a user and an item.
    days_since_latest = facts["days"]
    days_since_first = facts["first_days"]

    users = own_items.matrix("days", item_count).rows
    user_ages = np.zeros(len(events.users), np.float32)
    np.maximum.at(user_ages, users, days_since_first)
    is_newcomer = user_ages[users] - days_since_first < 1

    def sum_by_item(values: np.ndarray) -> np.ndarray:
        return np.bincount(own_items.items, values, item_count)

    sums = {}
    for name in signal_set.trends:
        half_lives = np.minimum(days_since_latest / np.float32(HALF_LIVES[name]), _MAX_HALF_LIVES)
        sums[name] = sum_by_item(np.exp2(-half_lives))
    for name, half_life in _NEWCOMER_HALF_LIVES.items():
        sums[name] = sum_by_item(is_newcomer * np.exp2(-days_since_first / half_life))
    sums["repeaters"] = sum_by_item(facts["events"] > 1)
    sums["events"] = sum_by_item(facts["events"])
    sums["weight"] = np.bincount(events.items, events.net_weights, item_count)
    for number, kind in enumerate(signal_set.kinds):
        sums[f"kind_{kind}"] = sum_by_item(own_items.has_kind(number))
    return np.stack([sums[name] for name in sum_names(signal_set)], axis=1, dtype=float)


def item_extremes(own_items: OwnItems, item_count: int) -> np.ndarray:
    """Return items × 2: the days since each item's first event, and minus the days since its latest.

    With that sign, both columns combine across blocks by a maximum. An item without events has −∞ in both.

    This is one block's part. The ranker's signals of an item's age and idle time are made from the result.
    """
    ages = np.full(item_count, -np.inf, np.float32)
    np.maximum.at(ages, own_items.items, own_items.matrix("first_days", item_count).values)
    negated_idle_days = np.full(item_count, -np.inf, np.float32)
    np.maximum.at(negated_idle_days, own_items.items, -own_items.matrix("days", item_count).values)
    return np.stack([ages, negated_idle_days], axis=1)


def aged_sums(sums: np.ndarray, signal_set: SignalSet, days: float) -> np.ndarray:
    """Return the totals of `item_sums` as they are so many days later, if no event has come."""
    half_lives = HALF_LIVES | _NEWCOMER_HALF_LIVES
    return sums * np.exp2([-days / half_lives.get(name, np.inf) for name in sum_names(signal_set)])


def aged_extremes(extremes: np.ndarray, days: float) -> np.ndarray:
    """Return the totals of `item_extremes` as they are so many days later, if no event has come."""
    return extremes + np.array([days, -days], np.float32)


def item_signals(sums: np.ndarray, extremes: np.ndarray, signal_set: SignalSet) -> dict[str, np.ndarray]:
    """Compute the ranker's signals that depend only on the item, from its totals over the whole log.

    `sums` is items × `sum_names`. Its *trends* count an item's users, and are named after the half-life of
    that count, where "ever" has no decay. Those named "newcomers" count only the users who had the item
    within a day of their very first event. "repeaters" counts the users who had it more than once, and
    "events" and "weight" are its events' number and total weight.

    `extremes` is items × 2: the days since the item's first event, and minus the days since its latest. Both
    are −∞ for an item without events.

    A trend becomes the logarithm of the item's share of all items, so that it means the same in a busier
    month.
    """
    totals = dict(zip(sum_names(signal_set), sums.T, strict=True))
    log_shares = {}
    for name in (*signal_set.trends, *_NEWCOMER_HALF_LIVES):
        # Every item is credited with a fraction of a user, so that its logarithm is finite.
        smoothed = totals[name] + _PRIOR_USERS
        log_shares[name] = np.log(smoothed / np.sum(smoothed))

    # An item without events counts as old and idle. As the youngest, it would pass for a fresh release.
    ages, negated_idle_days = extremes.T
    max_age = max(ages.max(), 0)
    has_events = np.isfinite(ages)
    ages = np.where(has_events, np.abs(ages), max_age)
    idle_days = np.where(has_events, np.abs(negated_idle_days), max_age)
    signals = {
        **log_shares,
        # A difference of logarithms compares the item's shares in two trends.
        "rising": log_shares["3_days"] - log_shares["month"],
        "in_season": log_shares["week"] - log_shares["ever"],
        "for_newcomers": log_shares["newcomers_month"] - log_shares["month"],
        "age": np.log1p(ages / signal_set.time_unit),
        "relative_age": ages / (max_age or 1),
        "idle": np.log1p(idle_days / signal_set.time_unit),
        # These two are relative to the mean over all items, and are pulled toward it for a rare item.
        "mean_weight": np.log(_relative_mean(totals["weight"], totals["events"])),
        "repeat_rate": _relative_mean(totals["repeaters"], totals["ever"]),
    }
    for kind in signal_set.kinds:
        signals[f"kind_{kind}"] = _relative_mean(totals[f"kind_{kind}"], totals["ever"])
    return {name: values.astype(np.float32) for name, values in signals.items()}


def freshness(catalogue: Catalogue, latest: int, signal_set: SignalSet) -> np.ndarray:
    """Make the signal that falls from 0 with the time since each item was published, up to `latest`.

    An item without that time, or with a later one, counts as the oldest.
    """
    is_out = catalogue.was_published_by(latest)
    ages = (latest - np.where(is_out, catalogue.published, latest)) / DAY
    ages[~is_out] = ages.max()
    return -np.log1p(ages / signal_set.time_unit).astype(np.float32)


def _relative_mean(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Compute each item's sum / count relative to the overall mean, pulled toward 1 for a rare item.

    The ranker's signals of mean weight and of repeats use it. Each item is credited with a few observations
    at the overall mean, so that a rare item's signal is not extreme.
    """
    if not sums.any():
        return np.ones(len(sums))
    relative_sums = sums * counts.sum() / sums.sum()
    return (relative_sums + _PRIOR_EVENTS) / (counts + _PRIOR_EVENTS)


def as_quantiles(values: np.ndarray) -> np.ndarray:
    """Replace each number by the share of numbers below it, where equal numbers count half. NaN gets 0.5.

    A column of `ranker.signals` becomes a signal in this way, so that its unit and its outliers do not
    matter.
    """
    is_missing = np.isnan(values)
    sorted_values = np.sort(values[~is_missing])
    smaller_counts = np.searchsorted(sorted_values, values, "left")
    smaller_or_equal_counts = np.searchsorted(sorted_values, values, "right")
    quantiles = (smaller_counts + smaller_or_equal_counts) / max(2 * len(sorted_values), 1)
    return np.where(is_missing, 0.5, quantiles).astype(np.float32)


def feature_rows(profiles: Profiles, item_profiles: np.ndarray) -> Csr:
    """Make items × features, in rows of length 1 with few entries. An item of profile −1 gets an empty row.

    A row has the item's rarest tokens and a short form of its embedding, with equal weight for the two parts.

    *Tokens* are categories and words. The product of two rows is the items' likeness, for the ranker's
    signals.
    """
    tokens, embeddings = profiles.joined()
    # `profiles.members` has the number of items with each profile.
    items_with_token = np.bincount(tokens.indices, profiles.members[tokens.rows], tokens.width)
    inverse_frequencies = np.log((1 + profiles.members.sum()) / (1 + items_with_token))
    tokens = tokens.scaled(np.ones(tokens.height), inverse_frequencies)
    tokens = keep_entries(tokens, mark_heaviest(tokens, _MAX_FEATURE_ENTRIES))

    # A random projection keeps cosines roughly, at a cost that does not grow with the embedding.
    projection = np.random.default_rng(0).standard_normal(
        (embeddings.shape[1], _MAX_FEATURE_ENTRIES), np.float32
    )
    short_embeddings = sparse.from_scipy(embeddings @ projection)

    by_profile = sparse.side_by_side(len(profiles), [_unit_rows(tokens), _unit_rows(short_embeddings)])
    return _unit_rows(by_profile).take_or_empty(item_profiles)


def _unit_rows(matrix: Csr) -> Csr:
    """Scale each row to a length of 1. A row of zeros stays as it is."""
    squared_lengths = matrix.with_values(matrix.values**2).row_sums()
    return matrix.scaled(sparse.inverse_root(squared_lengths), np.ones(matrix.width))
