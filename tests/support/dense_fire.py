"""FIRE from its formulas, with dense matrices and none of the package's numerics."""

import re

import numpy as np
import pandas as pd

DAY = pd.Timedelta(days=1)


def inverse_root(sums):
    return np.where(sums > 0, 1 / np.sqrt(np.where(sums > 0, sums, 1)), 0)


def keep_largest(matrix, count, favour_diagonal=False):
    if not count:
        return matrix
    keys = matrix.astype(np.float32) + favour_diagonal * 10 * np.eye(*matrix.shape)
    places = np.argsort(np.argsort(-keys, axis=1, kind="stable"), axis=1)
    return np.where(places < count, matrix, 0)


def weight_matrix(events, shape, start, fire, repeats):
    age = np.maximum((start - events.time) / DAY, 0) / fire.half_life_days
    decay = np.maximum(2**-age if fire.decay == "exponential" else 1 - age / 2, 1e-6)
    events = events.assign(value=events.weight.clip(lower=0) * decay).sort_values(["time", "weight"])
    pairs = events.groupby(["user", "item"]).value
    values = {"log": np.log1p(pairs.sum()), "sum": pairs.sum(), "latest": pairs.last()}[repeats]
    matrix = np.zeros(shape)
    matrix[tuple(np.transpose(values.index.tolist()))] = values
    return matrix


def normalised(weights):
    return inverse_root(weights.sum(1))[:, None] * weights * inverse_root(weights.sum(0))


def feature_vectors(table, settings):
    def indicators(cells):
        return np.array([[value in cell for value in sorted(set().union(*cells))] for cell in cells], float)

    def unit(vectors):
        return vectors * inverse_root((vectors**2).sum(1))[:, None]

    parts = [indicators([{value} - {None} for value in table[name]]) for name in settings.categorical]
    for name, separator in settings.multi.items():
        parts.append(indicators([set(cell.split(separator)) if cell else set() for cell in table[name]]))
    for name in settings.numeric:
        edges = np.quantile(table[name].dropna(), np.arange(1, 10) / 10, method="inverted_cdf")
        parts.append(indicators([set() if np.isnan(x) else {(edges < x).sum()} for x in table[name]]))
    for name in settings.text:
        texts = [re.findall(r"\w+", (cell or "").lower()) for cell in table[name]]
        counts = np.array([[text.count(word) for word in sorted(set().union(*texts))] for text in texts])
        parts.append(unit(counts * (1 + np.log((1 + len(texts)) / (1 + (counts > 0).sum(0))))))
    for name in settings.vector:
        length = len(table[name].dropna().iloc[0])
        parts.append(unit(np.array([np.zeros(length) if x is None else x for x in table[name]])))
    return unit(np.hstack(parts))


def side_filter(vectors, side):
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
    latest = events[events.weight > 0].groupby(["item", "user"]).time.max()
    sums = (2 ** -((end - latest) / DAY / half_life_days)).groupby("item").sum()
    return sums.reindex(range(items), fill_value=0).to_numpy() / sums.max()


class DenseFire:
    """Users and items are numbered from 0, and their tables list all of them."""

    def __init__(self, events, users, items, settings, start, end):
        self.fire = fire = settings.fire
        self.weights = weight_matrix(events, (len(users), len(items)), start, fire, settings.events.repeats)
        normal, degrees = normalised(self.weights), self.weights.sum(0)
        _, self.spectrum, directions = np.linalg.svd(normal)
        basis = directions[: fire.rank].T
        heaviest = normal * (keep_largest(self.weights, fire.max_user_items) > 0)
        self.graph = keep_largest(heaviest.T @ heaviest, fire.neighbours)
        low_pass = inverse_root(degrees)[:, None] * (basis @ basis.T) * np.sqrt(degrees)
        self.history = self.graph + fire.low_pass * low_pass
        self.user_side = side_filter(feature_vectors(users, settings.users), fire.user_side)
        self.item_side = side_filter(feature_vectors(items, settings.items), fire.item_side)
        self.trend = trend(events, len(items), end, fire.trend_half_life_days)

    def shares(self, signal, weight):
        if self.fire.blend == "raw":
            return np.full((len(signal), 1), weight)
        peak = signal.max(1, keepdims=True)
        return np.where(peak > 1e-15, weight / np.maximum(peak, 1e-15), 0)

    def parts(self):
        """history, user_features, item_features, repeat and trend, which add up to the scores."""
        fire, weights = self.fire, self.weights
        signals = [
            (weights @ self.history, fire.history_weight),
            (self.user_side @ weights, fire.user_side.weight),
            (weights @ self.item_side, fire.item_side.weight),
            (weights, fire.repeat_weight),
        ]
        boost = (self.trend + 0.001) ** fire.trend_power
        personal = [self.shares(signal, weight) * signal * boost for signal, weight in signals]
        return np.array([*personal, np.broadcast_to(fire.trend_weight * self.trend, weights.shape)])

    def contributions(self):
        """users × own items × listed items."""
        by_graph = self.shares(self.weights @ self.history, self.fire.history_weight)[..., None] * self.graph
        by_side = self.shares(self.weights @ self.item_side, self.fire.item_side.weight)[..., None]
        return self.weights[..., None] * (by_graph + by_side * self.item_side)

    def similarities(self):
        signals = [(self.history, self.fire.history_weight), (self.item_side, self.fire.item_side.weight)]
        return sum(self.shares(signal, weight) * signal for signal, weight in signals)
