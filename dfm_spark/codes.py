"""A published DFM run, served with NumPy and Arrow alone. This file can be copied to a device by itself.

It therefore imports nothing else of the project, and repeats what the job does elsewhere: the score ŷ, and
the rules for eligible and seen items, markets, boosts and the category cap. A change to one of those must be
made here too. tests/dfm_spark/test_codes.py holds the lists of this file equal to the job's.

Each feature has a code b of ±1 bits and a weight w, and has a value x in a query or an item. The *tower* of a
query or an item is the vector Σ x b over its features, with the bias Σ x w appended.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_FORMAT_VERSION = 1
_ALL_MARKETS = -1  # Every bit is set.


class _Feature(NamedTuple):
    """A feature of a query or an item, such as ("context.device", "phone", 1)."""

    field: str
    value: str
    x: float


class Codes:
    """A DFM run in memory. `path` is the model's folder, such as "out/dfm", or one run's, on a local disk."""

    def __init__(self, path: str | Path) -> None:
        """Read the run's codes, users and items into memory, and sum each item's tower once."""
        run = _find_run(path)
        self._manifest = _read_manifest(run)
        self._settings = self._manifest["settings"]
        self._context_names = self._manifest["contexts"]
        self._codes_and_weights = {
            (row["field"], row["value"]): (row["code"], row["weight"])
            for row in pq.read_table(run / "codes").to_pylist()
        }

        self._users = pq.read_table(run / "model/users")
        self._user_rows = _rows_by_id(self._users["user"])
        self._items = pq.read_table(run / "model/items")
        self._item_rows = _rows_by_id(self._items["item"])
        self._item_ids = list(self._item_rows)
        # A bit for each market in which the item is sold.
        self._item_markets = np.array(self._items["markets"].to_pylist())  # items × 64-bit words

        # `model/factors` has a row for each item, and then one for each shared feature.
        factor_names = pq.read_table(run / "model/factors", columns=["field", "value"])
        shared_features = factor_names[len(self._items) :].to_pylist()
        self._user_profiles = _read_profiles(run / "model/user_profiles", shared_features)
        item_profiles = _read_profiles(run / "model/item_profiles", shared_features)
        item_towers = [
            # An item's features are its id, with x = 1, and those of its profile.
            self._tower([_Feature("item", item, x=1), *item_profiles.get(profile, [])])
            for item, profile in zip(self._item_ids, self._items["profile"].to_pylist(), strict=True)
        ]
        self._item_towers = np.array(item_towers, np.float32)

    def recommend(
        self,
        user: Any = None,
        context: Mapping[str, Any] | None = None,
        session: Sequence[Any] | None = None,
        top_n: int | None = None,
        market: str | None = None,
    ) -> pa.Table:
        """Return one user's list as item, rank, score, by the codes alone. `session` is items, latest first.

        Without a `context`, the run's `dfm.context` holds, and without `top_n` its `output.top_n`. Without a
        `session` or a `market`, the user's stored ones hold. An unknown user gets a list too.
        """
        if top_n is None:
            top_n = self._settings["output"]["top_n"]
        if top_n < 1:
            raise ValueError("top_n must be at least 1.")
        query_tower = self._query_tower(user, context, session)
        scores = self._boosted(self._predict(query_tower, self._item_towers))
        is_permitted = self._permitted_items(user, session or [], market)

        trend = self._items["trend"].to_numpy()
        ranked = np.lexsort((-trend, -scores))  # By score, and among equal scores by trend.
        best = self._apply_category_cap(ranked[is_permitted[ranked]])[:top_n]
        ranks = np.arange(1, len(best) + 1)
        return pa.table({"item": self._items["item"].take(best), "rank": ranks, "score": scores[best]})

    def score(self, rows: Iterable[Mapping[str, Any]] | pa.Table) -> np.ndarray:
        """Compute ŷ for rows with an item, and perhaps a user, a session and contexts.

        Contexts are keys of the row, or are nested under "context". An unknown value adds nothing.
        """
        if isinstance(rows, pa.Table):
            rows = rows.to_pylist()
        return np.array([self._score_row(row) for row in rows], np.float32)

    def _score_row(self, row: Mapping[str, Any]) -> np.ndarray:
        """Compute ŷ for a row with an item, and perhaps a user, a session and contexts (flat or nested)."""
        if "item" not in row:
            raise ValueError(f"A row needs the key 'item', and this one has {list(row)}.")
        item_row = self._item_rows.get(_as_text(row["item"]))
        # An unknown item has no features, and so a tower of zeros.
        item_tower = self._tower([]) if item_row is None else self._item_towers[item_row]
        flat_context = {name: row[name] for name in self._context_names if name in row}
        context = flat_context if flat_context else row.get("context")
        return self._predict(self._query_tower(row.get("user"), context, row.get("session")), item_tower)

    def _predict(self, query_tower: np.ndarray, item_towers: np.ndarray) -> np.ndarray:
        """Return ŷ = intercept + both biases + scale · ⟨the two vectors⟩, for one item's tower or a matrix.

        A tower is a vector, `[:-1]`, followed by its bias, `[-1]`.
        """
        products = self._manifest["scale"] * (item_towers[..., :-1] @ query_tower[:-1])
        return self._manifest["intercept"] + query_tower[-1] + item_towers[..., -1] + products

    def _tower(self, features: list[_Feature]) -> np.ndarray:
        """Return the features' tower: the vector Σ x b, followed by the bias Σ x w.

        A feature that training never met adds nothing. A model of ratings also scores each pair of features
        within one tower, and those products are added to the bias.
        """
        bits = self._settings["dfm"]["bits"]
        tower = np.zeros(bits + 1, np.float32)
        self_pairs = 0.0  # Σ x² ⟨b, b⟩
        for feature in features:
            stored = self._codes_and_weights.get((feature.field, feature.value))
            if stored is None:
                continue
            packed_code, weight = stored
            # The stored bits 0 and 1 stand for −1 and +1.
            code = 2.0 * np.unpackbits(np.frombuffer(packed_code, np.uint8)) - 1
            tower += feature.x * np.append(code, weight)
            self_pairs += feature.x * feature.x * bits
        if self._settings["dfm"]["objective"] == "rating":
            # The sum over all pairs of different features is half of ‖Σ x b‖² − Σ x² ⟨b, b⟩.
            vector = tower[:-1]
            tower[-1] += self._manifest["scale"] / 2 * (vector @ vector - self_pairs)
        return tower

    def _query_tower(
        self, user: Any, context: Mapping[str, Any] | None, session: Sequence[Any] | None
    ) -> np.ndarray:
        """Return the tower of a user in a context and a session. An unknown user adds no features.

        A `context` of None is the run's `dfm.context`, and a `session` of None is the user's latest items. An
        empty one adds no features.
        """
        stored_user = self._stored_user(user)
        features = []
        if stored_user:
            features.append(_Feature("user", _as_text(user), x=1))
            features += self._user_profiles.get(stored_user["profile"], [])
        if context is None:
            context = self._settings["dfm"]["context"]
        if session is None:
            # The stored session holds item rows, padded with −1.
            session = [self._item_ids[row] for row in stored_user.get("session", []) if row >= 0]
        return self._tower(features + self._context_features(context) + self._session_features(session))

    def _context_features(self, context: Mapping[str, Any]) -> list[_Feature]:
        """Return a feature with x = 1 for each context that has a value."""
        for name in context:
            if name not in self._context_names:
                raise ValueError(f"{name!r} is no context of this run. There are: {self._context_names}.")
        return [
            _Feature(f"context.{name}", _as_text(value), x=1)
            for name, value in context.items()
            if value is not None
        ]

    def _session_features(self, session: Sequence[Any]) -> list[_Feature]:
        """Return a feature for each of the latest `dfm.session` distinct items. Their x add up to 1."""
        if isinstance(session, str):
            raise ValueError(f"session is a list of items: write [{session!r}].")
        distinct_items = list(dict.fromkeys(_as_text(item) for item in session))
        latest_items = distinct_items[: self._settings["dfm"]["session"]]
        return [_Feature("session.item", item, 1 / len(latest_items)) for item in latest_items]

    def _stored_user(self, user: Any) -> dict[str, Any]:
        """Return the user's row of `model/users`, or an empty dict for None and for an unknown user."""
        row = None if user is None else self._user_rows.get(_as_text(user))
        if row is None:
            return {}
        [stored_user] = self._users.slice(row, 1).to_pylist()
        return stored_user

    def _boosted(self, scores: np.ndarray) -> np.ndarray:
        """Apply each item's boost to its score. A boost above 1 also raises a score that is negative."""
        if "boost" not in self._items.column_names:
            return scores
        return scores + np.abs(scores) * (self._items["boost"].to_numpy() - 1)

    def _permitted_items(self, user: Any, session: Sequence[Any], market: str | None) -> np.ndarray:
        """Mark the items that are eligible, are sold in the market or the user's, and are not excluded.

        With `output.exclude_seen`, the items of `session` are excluded too.
        """
        stored_user = self._stored_user(user)
        if market is None:
            # Markets are bits in 64-bit words. An unknown user is in all of them.
            markets = np.array(stored_user.get("markets", _ALL_MARKETS))
        else:
            markets = self._market_bits(_as_text(market))
        shares_a_market = (self._item_markets & markets).any(axis=1)
        is_permitted = self._items["eligible"].to_numpy() & shares_a_market

        is_permitted[stored_user.get("hidden", [])] = False  # The rows of the user's excluded items.
        if self._settings["output"]["exclude_seen"]:
            session_ids = [_as_text(item) for item in session]
            session_rows = [self._item_rows[item] for item in session_ids if item in self._item_rows]
            is_permitted[session_rows] = False
        return is_permitted

    def _market_bits(self, market: str) -> np.ndarray:
        """Return the market as a bit mask in 64-bit words, to be compared with the items' masks.

        The run's nth market has bit n + 1, and any market that the run does not know has bit 0.
        """
        keys = [_spelling_key(name) for name in self._manifest["markets"]]
        key = _spelling_key(market)
        bit_index = keys.index(key) + 1 if key in keys else 0
        word, bit = divmod(bit_index, 64)
        words = np.zeros(self._item_markets.shape[1], np.int64)
        words[word] = np.int64(1) << bit
        return words

    def _apply_category_cap(self, ranked: np.ndarray) -> np.ndarray:
        """Keep the first `output.max_per_category` of each category in `ranked`: item rows, best first."""
        cap = self._settings["output"].get("max_per_category")
        if not cap:
            return ranked
        categories = self._items["category"].to_numpy()[ranked]
        by_category = np.argsort(categories, kind="stable")
        sorted_categories = categories[by_category]
        # For each item, where its category begins in the sorted order.
        category_starts = np.searchsorted(sorted_categories, sorted_categories)
        rank_in_category = np.empty(len(ranked), int)
        rank_in_category[by_category] = np.arange(len(ranked)) - category_starts
        has_no_category = categories < 0
        return ranked[(rank_in_category < cap) | has_no_category]


def _find_run(path: str | Path) -> Path:
    """Return the folder of the run: the one that `path`'s pointer names, or else `path` itself."""
    run = Path(path)
    pointer = run / "latest.json"
    if pointer.exists():
        run /= json.loads(pointer.read_bytes())["run"]
    if not (run / "manifest.json").exists():
        raise ValueError(f"{path} holds no run. Give DFM's folder, such as out/dfm.")
    return run


def _read_manifest(run: Path) -> dict[str, Any]:
    """Read a run's manifest, and refuse a run of another model or of a later format."""
    manifest = json.loads((run / "manifest.json").read_bytes())
    if manifest["format_version"] > _FORMAT_VERSION or manifest.get("model") != "dfm":
        raise ValueError(f"{run} is not a DFM run of format version {_FORMAT_VERSION} or lower.")
    return manifest


def _read_profiles(path: Path, shared_features: list[dict[str, str]]) -> dict[int, list[_Feature]]:
    """Read the table of the users' or the items' profiles, and return each profile's features by its number.

    A row has the features' indices into `shared_features`, and their values x.
    """
    profiles = {}
    for profile, row in enumerate(pq.read_table(path).to_pylist()):
        profiles[profile] = [
            _Feature(shared_features[index]["field"], shared_features[index]["value"], x_value)
            for index, x_value in zip(row["features"], row["x"], strict=True)
        ]
    return profiles


def _rows_by_id(ids: pa.ChunkedArray) -> dict[str, int]:
    """Map each id, as text, to its row."""
    is_binary = pa.types.is_binary(ids.type) or pa.types.is_large_binary(ids.type)
    values = ids if is_binary else ids.cast(pa.string())
    return {_as_text(value): row for row, value in enumerate(values.to_pylist())}


def _as_text(value: Any) -> str:
    """Write an id or a context's value as the run stores it: 20.0 is "20", True "true", and bytes are hex."""
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def _spelling_key(market: str) -> str:
    """Return a market's name in lower case, without spaces or leading zeros, as the job compares it."""
    return "".join(market.split()).lower().lstrip("0")
