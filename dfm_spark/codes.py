"""A published DFM run, served with NumPy and Arrow alone. This file can be copied to a device by itself."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_FORMAT_VERSION = 1
_Feature = tuple[str, str, float]  # field, value, x


class Codes:
    """A DFM run in memory. `path` is the model's folder, such as "out/dfm", or one run's, on a local disk."""

    def __init__(self, path: str | Path) -> None:
        run = Path(path)
        if (run / "latest.json").exists():
            run /= json.loads((run / "latest.json").read_bytes())["run"]
        if not (run / "manifest.json").exists():
            raise ValueError(f"{path} holds no run. Give DFM's folder, such as out/dfm.")
        self._manifest = manifest = json.loads((run / "manifest.json").read_bytes())
        if manifest["format_version"] > _FORMAT_VERSION or manifest.get("model") != "dfm":
            raise ValueError(f"{run} is not a DFM run of format version {_FORMAT_VERSION} or lower.")
        self._settings = manifest["settings"]
        codes = pq.read_table(run / "codes").to_pylist()
        self._codes = {(row["field"], row["value"]): (row["code"], row["weight"]) for row in codes}
        self._contexts = manifest["contexts"]
        self._users, self._items = pq.read_table(run / "model/users"), pq.read_table(run / "model/items")
        shared = pq.read_table(run / "model/factors", columns=["field", "value"])[len(self._items) :]
        names = [(row["field"], row["value"]) for row in shared.to_pylist()]
        self._profiles: dict[tuple[str, int], list[_Feature]] = {
            (side, profile): [(*names[at], x) for at, x in zip(row["features"], row["x"], strict=True)]
            for side in ("user", "item")
            for profile, row in enumerate(pq.read_table(run / f"model/{side}_profiles").to_pylist())
        }
        self._user_rows, self._item_rows = (
            _rows_by_text(self._users["user"]),
            _rows_by_text(self._items["item"]),
        )
        self._item_names, self._markets = list(self._item_rows), np.array(self._items["markets"].to_pylist())
        listed = zip(self._item_rows, self._items["profile"].to_pylist(), strict=True)
        self._towers = np.array([self._tower(self._own("item", *item)) for item in listed], np.float32)

    def recommend(
        self,
        user: Any = None,
        context: Mapping[str, Any] | None = None,
        session: Sequence[Any] | None = None,
        top_n: int | None = None,
        market: str | None = None,
    ) -> pa.Table:
        """Return item, rank, score, by the codes alone. `session` lists items, latest first.

        The defaults are the run's: its `dfm.context`, its `output.top_n`, and the user's items and markets.
        """
        if top_n is not None and top_n < 1:
            raise ValueError("top_n must be at least 1.")
        scores = self._scores(self._query(user, context, session), self._towers)
        if "boost" in self._items.column_names:
            scores = scores + np.abs(scores) * (self._items["boost"].to_numpy() - 1)
        allowed, output = self._allowed(self._user(user), session or [], market), self._settings["output"]
        in_order = np.lexsort((-self._items["trend"].to_numpy(), -scores))
        best = self._capped(in_order[allowed[in_order]])[: output["top_n"] if top_n is None else top_n]
        return pa.table(
            {"item": self._items["item"].take(best), "rank": np.arange(len(best)) + 1, "score": scores[best]}
        )

    def score(self, rows: Iterable[Mapping[str, Any]] | pa.Table) -> np.ndarray:
        """Compute ŷ for rows with an item, and perhaps a user, a session and contexts.

        Unknown values add nothing.

        Contexts are keys of the row, or are nested under "context".
        """
        scores = []
        for row in rows.to_pylist() if isinstance(rows, pa.Table) else rows:
            if "item" not in row:
                raise ValueError(f"A row needs the key 'item', and this one has {list(row)}.")
            place = self._item_rows.get(_text(row["item"]))
            item = self._tower([]) if place is None else self._towers[place]
            context = {name: row[name] for name in self._contexts if name in row} or row.get("context")
            scores.append(self._scores(self._query(row.get("user"), context, row.get("session")), item))
        return np.array(scores, np.float32)

    def _allowed(self, known: dict[str, Any], session: Sequence[Any], market: str | None) -> np.ndarray:
        markets, names = np.array(known.get("markets", -1)), self._manifest["markets"]
        if market is not None:
            word, bit = divmod(names.index(_text(market)) + 1 if _text(market) in names else 0, 64)
            markets = (np.arange(self._markets.shape[1]) == word).astype(np.int64) << bit
        allowed = self._items["eligible"].to_numpy() & (self._markets & markets).any(axis=1)
        allowed[known.get("hidden", [])] = False
        if self._settings["output"]["exclude_seen"]:
            allowed[[self._item_rows[item] for item in map(_text, session) if item in self._item_rows]] = (
                False
            )
        return allowed

    def _capped(self, in_order: np.ndarray) -> np.ndarray:
        if not (cap := self._settings["output"].get("max_per_category")):
            return in_order
        categories = self._items["category"].to_numpy()[in_order]
        grouped, ahead = np.argsort(categories, kind="stable"), np.empty(len(in_order), int)
        ahead[grouped] = np.arange(len(grouped)) - np.searchsorted(categories[grouped], categories[grouped])
        return in_order[(ahead < cap) | (categories < 0)]

    def _scores(self, query: np.ndarray, items: np.ndarray) -> np.ndarray:
        pairs = self._manifest["scale"] * (items[..., :-1] @ query[:-1])
        return self._manifest["intercept"] + query[-1] + items[..., -1] + pairs

    def _query(
        self, user: Any, context: Mapping[str, Any] | None, session: Sequence[Any] | None
    ) -> np.ndarray:
        known, dfm = self._user(user), self._settings["dfm"]
        features = self._own("user", _text(user), known["profile"]) if known else []
        context = dfm["context"] if context is None else context
        if unknown := set(context) - set(self._contexts):
            raise ValueError(f"{unknown.pop()!r} is no context of this run. There are: {self._contexts}.")
        if isinstance(session, str):
            raise ValueError(f"session is a list of items: write [{session!r}].")
        features += [
            (f"context.{name}", _text(value), 1) for name, value in context.items() if value is not None
        ]
        own = [self._item_names[row] for row in known.get("session", []) if row >= 0]
        items = list(dict.fromkeys(map(_text, own if session is None else session)))
        latest = items[: dfm["session"]]
        return self._tower(features + [("session.item", item, 1 / len(latest)) for item in latest])

    def _user(self, user: Any) -> dict[str, Any]:
        row = None if user is None else self._user_rows.get(_text(user))
        return {} if row is None else self._users.slice(row, 1).to_pylist()[0]

    def _own(self, side: str, name: str, profile: int) -> list[_Feature]:
        return [(side, name, 1), *self._profiles.get((side, profile), [])]

    def _tower(self, features: list[_Feature]) -> np.ndarray:
        """Compute Σ x b and then Σ x w. For ratings, the latter includes the pairs among these features."""
        bits = self._settings["dfm"]["bits"]
        tower, squares = np.zeros(bits + 1, np.float32), 0.0
        for field, value, x in features:
            if found := self._codes.get((field, value)):
                tower += x * np.append(2.0 * np.unpackbits(np.frombuffer(found[0], np.uint8)) - 1, found[1])
                squares += x * x * bits
        if self._settings["dfm"]["objective"] == "rating":
            tower[-1] += self._manifest["scale"] / 2 * (tower[:-1] @ tower[:-1] - squares)
        return tower


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).lower() if isinstance(value, bool | np.bool_) else str(value)


def _rows_by_text(ids: pa.ChunkedArray) -> dict[str, int]:
    return {text: row for row, text in enumerate(ids.cast(pa.string()).to_pylist())}
