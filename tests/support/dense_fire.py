"""FIRE from its formulas, with dense matrices and none of the package's numerics."""

import re

import numpy as np
import pandas as pd

DAY = pd.Timedelta(days=1)


def inverse_root(sums):
    return np.where(sums > 0, 1 / np.sqrt(np.where(sums > 0, sums, 1)), 0)


def keep_largest(matrix, count, favour_diagonal=False):
    """Zero all but the `count` largest entries of each row, or keep all for 0. Ties go to the left."""
    if not count:
        return matrix
    keys = matrix.astype(np.float32) + favour_diagonal * 10 * np.eye(*matrix.shape)
    ranks = np.argsort(np.argsort(-keys, axis=1, kind="stable"), axis=1)
    return np.where(ranks < count, matrix, 0)


def net_weights(events):
    """Let each negative weight take from the latest earlier events of its user and item."""
    left = events.weight.clip(lower=0)
    latest_first = events.sort_values("time", ascending=False)
    for refund in latest_first[latest_first.weight < 0][::-1].itertuples():
        owed = -refund.weight
        is_pair = (latest_first.user == refund.user) & (latest_first.item == refund.item)
        for event in latest_first.index[is_pair & (latest_first.time <= refund.time)]:
            taken = min(owed, left[event])
            left[event] -= taken
            owed -= taken
    return left


def may_be_reasons(events, shape, repeats):
    """users × items: false where the user sent the item back, or last gave it no weight."""
    allowed = np.ones(shape, bool)
    for pair, history in events.sort_values("time").groupby(["user", "item"]):
        refund = -history.weight.min()
        heavy = history[(history.weight < 0) | (history.weight >= refund)]
        is_sent_back = refund > 0 and net_weights(heavy).sum() == 0
        latest = history.weight.iloc[-1]
        allowed[pair] = not (is_sent_back or latest == 0 or (latest < 0 and repeats == "latest"))
    return allowed


def weight_matrix(events, shape, start, fire, repeats):
    """W, where `start` is that of the period."""
    age = np.maximum((start - events.time) / DAY, 0) / fire.half_life_days
    decay = np.maximum(2**-age if fire.decay == "exponential" else 1 - age / 2, 1e-6)
    events = events.assign(value=net_weights(events) * decay).sort_values(["time", "weight"])
    pairs = events.groupby(["user", "item"]).value
    values = {"log": np.log1p(pairs.sum()), "sum": pairs.sum(), "latest": pairs.last()}[repeats]
    matrix = np.zeros(shape)
    matrix[tuple(np.transpose(values.index.tolist()))] = values
    return matrix


def normalised(weights):
    """N = D_U^−½ W D_I^−½."""
    return inverse_root(weights.sum(1))[:, None] * weights * inverse_root(weights.sum(0))


def feature_vectors(table, settings):
    """A unit vector for each row of the users or the items table."""

    def indicators(cells):
        return np.array([[value in cell for value in sorted(set().union(*cells))] for cell in cells], float)

    def unit(vectors):
        return vectors * inverse_root((vectors**2).sum(1))[:, None]

    parts = [indicators([{value} - {None} for value in table[name]]) for name in settings.categorical]
    for name, separator in settings.multi.items():
        parts.append(indicators([set(cell.split(separator)) if cell else set() for cell in table[name]]))
    for name in settings.numeric:
        edges = np.quantile(table[name].dropna(), np.arange(1, 10) / 10, method="inverted_cdf")
        parts.append(
            indicators([set() if np.isnan(cell) else {(edges < cell).sum()} for cell in table[name]])
        )
    for name in settings.text:
        texts = [re.findall(r"\w+", (cell or "").lower()) for cell in table[name]]
        counts = np.array([[text.count(word) for word in sorted(set().union(*texts))] for text in texts])
        parts.append(unit(counts * (1 + np.log((1 + len(texts)) / (1 + (counts > 0).sum(0))))))
    for name in settings.vector:
        length = len(table[name].dropna().iloc[0])
        parts.append(unit(np.array([np.zeros(length) if cell is None else cell for cell in table[name]])))
    return unit(np.hstack(parts))


def side_filter(vectors, side):
    """Ŝ between all users, or all items. Only the cut to `side.neighbours` goes by profile."""
    _, first, profile = np.unique(vectors.round(9), axis=0, return_index=True, return_inverse=True)
    profile = np.searchsorted(np.sort(first), first)[profile]
    distinct = vectors[np.sort(first)]
    cosines = distinct @ distinct.T
    cosines = keep_largest(np.where(cosines >= side.threshold - 1e-6, cosines, 0), side.neighbours, True)
    similar = cosines[profile][:, profile]
    scale = inverse_root(similar.sum(1))
    normal = scale[:, None] * similar * scale
    return sum(c * np.linalg.matrix_power(normal, k) for k, c in enumerate(side.coefficients))


def trend(events, items, end, half_life_days):
    """t of each item."""
    latest = events[net_weights(events) > 0].groupby(["item", "user"]).time.max()
    sums = (2 ** -((end - latest) / DAY / half_life_days)).groupby("item").sum()
    return sums.reindex(range(items), fill_value=0).to_numpy() / sums.max()


class DenseFire:
    """Users and items are numbered from 0, and their tables list all of them."""

    def __init__(self, events, users, items, settings, start, end):
        self.fire = fire = settings.fire
        self.weights = weight_matrix(events, (len(users), len(items)), start, fire, settings.events.repeats)
        normal = normalised(self.weights)
        degrees = self.weights.sum(0)
        _, self.spectrum, directions = np.linalg.svd(normal)
        basis = directions[: fire.rank].T
        heaviest = normal * (keep_largest(self.weights, fire.max_user_items) > 0)
        self.graph = keep_largest(heaviest.T @ heaviest, fire.neighbours)
        low_pass = inverse_root(degrees)[:, None] * (basis @ basis.T) * np.sqrt(degrees)
        self.history = self.graph + fire.low_pass * low_pass
        self.walk = inverse_root(degrees)[:, None] * self.graph * np.sqrt(degrees)
        has_item = (self.weights > 0).astype(int)
        self.is_supported = has_item.T @ has_item >= 3
        self.may_be_reason = may_be_reasons(events, self.weights.shape, settings.events.repeats)
        self.user_side = side_filter(feature_vectors(users, settings.users), fire.user_side)
        self.item_side = side_filter(feature_vectors(items, settings.items), fire.item_side)
        self.trend = trend(events, len(items), end, fire.trend_half_life_days)

    def factors(self, term, weight):
        """For each row of a term P, the factor that turns it into δ n(P)."""
        if self.fire.blend == "raw":
            return np.full((len(term), 1), weight)
        maxima = term.max(1, keepdims=True)
        return np.where(maxima > 1e-15, weight / np.maximum(maxima, 1e-15), 0)

    def parts(self):
        """history, user_features, item_features, repeat and trend, which add up to the scores."""
        fire = self.fire
        weights = self.weights
        terms = [
            (weights @ self.history, fire.history_weight),
            (self.user_side @ weights, fire.user_side.weight),
            (weights @ self.item_side, fire.item_side.weight),
            (weights, fire.repeat_weight),
        ]
        multipliers = (self.trend + 0.001) ** fire.trend_power
        personal = [self.factors(term, weight) * term * multipliers for term, weight in terms]
        return np.array([*personal, np.broadcast_to(fire.trend_weight * self.trend, weights.shape)])

    def contributions(self):
        """What each own item adds to a score through G and Ŝ_items, as users × own items × listed items."""
        by_graph = self.factors(self.weights @ self.history, self.fire.history_weight)[..., None] * self.graph
        by_side = self.factors(self.weights @ self.item_side, self.fire.item_side.weight)[..., None]
        links = by_graph * self.is_supported + by_side * self.item_side
        return (self.weights * self.may_be_reason)[..., None] * links

    def similarities(self):
        """items × items: the walk where three users share the pair, and the likeness of the features."""
        by_walk = self.factors(self.walk, self.fire.history_weight) * self.walk
        by_side = self.factors(self.item_side, self.fire.item_side.weight) * self.item_side
        return (by_walk * self.is_supported + by_side).clip(0)
