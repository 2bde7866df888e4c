"""The shared features, numbered field by field: user.*, context.*, session.item, item.*."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recs_core.numerics import sparse
from recs_core.numerics.profiles import Profiles, SparseField
from recs_core.numerics.sparse import Csr

SESSION = "session.item"
MOST_TERMS = 1000  # Of a text column.
_DIRECTIONS = 16  # Of a vector column.


@dataclass(frozen=True)
class FeatureSpace:
    """The numbering of the shared features, and each profile's x over them."""

    fields: dict[str, pa.Array]  # Each field's values, as text.
    user_profiles: Csr  # x, as profiles × features. The last row is empty, and serves profile −1.
    item_profiles: Csr
    contexts: list[str]

    def __len__(self) -> int:
        return self.user_profiles.width

    def start(self, field: str) -> int:
        return sum(len(self.fields[name]) for name in list(self.fields)[: list(self.fields).index(field)])

    def names(self) -> tuple[pa.Array, pa.Array]:
        """Return each feature's field and value."""
        field = pa.array(list(self.fields), pa.string()).take(
            np.repeat(np.arange(len(self.fields)), self._sizes)
        )
        return field, pa.concat_arrays([pa.array([], pa.string()), *self.fields.values()])

    def situations(self, contexts: np.ndarray, sessions: np.ndarray) -> Csr:
        """Compute x: 1 for each context, and 1 for a whole session.

        Both come as indices, with −1 for none.
        """
        indptr = [self.start(f"context.{name}") for name in self.contexts]
        indptr += [self.start(SESSION)] * sessions.shape[1] if sessions.shape[1] else []
        values = np.hstack([contexts, sessions])
        row, place = np.nonzero(values >= 0)
        sharers = np.where(place < contexts.shape[1], 1, np.sum(sessions >= 0, axis=1)[row])
        columns = np.array(indptr, np.int64)[place] + values[row, place]
        return sparse.from_entries(row, columns, 1 / sharers, (len(values), len(self)))

    @property
    def _sizes(self) -> np.ndarray:
        return np.array([len(values) for values in self.fields.values()], int)


def feature_space(
    users: Profiles,
    items: Profiles,
    contexts: dict[str, pa.Array],
    session_items: pa.Array | None,
    side_weight: float,
) -> FeatureSpace:
    user_fields, item_fields = _side_fields(users), _side_fields(items)
    fields = {f"user.{field.name}": field.vocabulary for field in user_fields}
    fields |= {f"context.{name}": values for name, values in contexts.items()}
    fields |= {} if session_items is None else {SESSION: session_items}
    before_items = sum(map(len, fields.values()))
    fields |= {f"item.{field.name}": field.vocabulary for field in item_fields}
    width = sum(map(len, fields.values()))

    def joined(profiles: Profiles, some: list[SparseField], start: int) -> Csr:
        parts = [_summing_to(side_weight / len(some), field.matrix) for field in some]
        whole = sparse.side_by_side(len(profiles), parts)
        return sparse.csr(
            np.append(whole.indptr, whole.indptr[-1]), whole.indices + start, whole.values, width
        )

    by_profile = joined(users, user_fields, 0), joined(items, item_fields, before_items)
    return FeatureSpace(fields, *by_profile, list(contexts))


def _side_fields(profiles: Profiles) -> list[SparseField]:
    fields = [_frequent_terms(f, profiles.members) if f.kind == "text" else f for f in profiles.fields]
    return fields + [_directions(name, vectors) for name, vectors in profiles.vectors.items()]


def _frequent_terms(field: SparseField, members: np.ndarray) -> SparseField:
    counts = np.bincount(field.matrix.indices, members[field.matrix.rows], field.matrix.width)
    kept = np.sort(np.argsort(-counts, kind="stable")[:MOST_TERMS])
    matrix = sparse.from_scipy(field.matrix.scipy()[:, kept])
    return SparseField(field.name, field.kind, field.vocabulary.take(kept), matrix)


def _directions(name: str, vectors: np.ndarray) -> SparseField:
    """Make a feature of each end of the leading principal axes, whose x is the distance along it."""
    present = np.count_nonzero(vectors, axis=1) > 0
    centred = (vectors - vectors.sum(axis=0) / max(present.sum(), 1)) * present[:, None]
    axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :_DIRECTIONS]
    # An axis has either sign. Fixing it lets "+1" mean the same in the next period.
    along = centred @ (axes * np.sign(np.sum(axes**3, axis=0) + 1e-12))
    names = pa.array([f"{end}{axis + 1}" for end in "+-" for axis in range(along.shape[1])], pa.string())
    return SparseField(name, "vector", names, sparse.from_scipy(np.hstack([along, -along]).clip(0)))


def _summing_to(total: float, matrix: Csr) -> Csr:
    return matrix.with_values(total * matrix.values / matrix.row_sums()[matrix.rows])
