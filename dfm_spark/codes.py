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
    """`path` is the model's folder, such as "out/dfm", or one run's folder, on a local disk."""

    def __init__(self, path: str | Path) -> None:
        run = Path(path)
        if (run / "latest.json").exists():
            run /= json.loads((run / "latest.json").read_bytes())["run"]
        if not (run / "manifest.json").exists():
            raise ValueError(f"{path} holds no run. Give DFM's folder, such as out/dfm.")
        self._manifest = manifest = json.loads((run / "manifest.json").read_bytes())
        if manifest["format_version"] > _FORMAT_VERSION or "codes" not in manifest["rows"]:
            raise ValueError(f"{run} is not a DFM run of format version {_FORMAT_VERSION} or lower.")
        self._settings = manifest["settings"]
        codes = pq.read_table(run / "codes").to_pylist()
        self._codes = {(row["field"], row["value"]): (row["code"], row["weight"]) for row in codes}
        self._contexts = manifest["contexts"]
        self._profiles: dict[tuple[str, int], list[_Feature]] = {}
        for row in pq.read_table(run / "model/profiles").to_pylist():
            side = row["field"].partition(".")[0]
            self._profiles.setdefault((side, row["profile"]), []).append(
                (row["field"], row["value"], row["x"])
            )
        self._users = pq.read_table(run / "model/users")
        self._user_rows = _rows_by_text(self._users["user"])
        self._items = pq.read_table(run / "model/items")
        self._item_rows = _rows_by_text(self._items["item"])
        listed = zip(self._item_rows, self._items["profile"].to_pylist(), strict=True)
        self._towers = np.array([self._tower(self._own("item", *item)) for item in listed], np.float32)

    def recommend(
        self,
        user: Any = None,
        context: Mapping[str, Any] | None = None,
        session: Sequence[Any] | None = None,
        top_n: int | None = None,
    ) -> pa.Table:
        """item, rank, score, by the codes alone. `session` lists items, latest first.

        The defaults are the run's: its `dfm.context`, the user's latest items and its `output.top_n`.
        """
        if top_n is not None and top_n < 1:
            raise ValueError("top_n must be at least 1.")
        scores = self._scores(self._query(user, context, session), self._towers)
        allowed, output = self._items["eligible"].to_numpy().copy(), self._settings["output"]
        seen = [*self._user(user).get("seen", []), *(session or [])] if output["exclude_seen"] else []
        allowed[[self._item_rows[item] for item in map(_text, seen) if item in self._item_rows]] = False
        in_order = np.lexsort((-self._items["trend"].to_numpy(), -scores))
        best = in_order[allowed[in_order]][: output["top_n"] if top_n is None else top_n]
        return pa.table(
            {"item": self._items["item"].take(best), "rank": np.arange(len(best)) + 1, "score": scores[best]}
        )

    def score(self, rows: Iterable[Mapping[str, Any]] | pa.Table) -> np.ndarray:
        """ŷ for rows with an item, and perhaps a user, a session and contexts. Unknown values add nothing.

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
        items = list(dict.fromkeys(map(_text, known.get("session", []) if session is None else session)))
        latest = items[: dfm["session"]]
        return self._tower(features + [("session.item", item, 1 / len(latest)) for item in latest])

    def _user(self, user: Any) -> dict[str, Any]:
        row = None if user is None else self._user_rows.get(_text(user))
        return {} if row is None else self._users.slice(row, 1).to_pylist()[0]

    def _own(self, side: str, name: str, profile: int) -> list[_Feature]:
        return [(side, name, 1), *self._profiles.get((side, profile), [])]

    def _tower(self, features: list[_Feature]) -> np.ndarray:
        """Σ x b, followed by Σ x w. For ratings, the latter includes the pairs among these features."""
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
