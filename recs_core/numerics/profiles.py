"""Feature vectors, one per profile: the users (or items) whose vectors are the same."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core import limits
from recs_core.columns import FINGERPRINT, ID, MEMBERS
from recs_core.errors import InputError
from recs_core.numerics import sparse
from recs_core.numerics.arrow import flatten, indices_of, sorted_unique
from recs_core.numerics.sparse import Csr

Kind = Literal["tokens", "text", "vector"]


@dataclass(frozen=True)
class Feature:
    """One column of a table, before encoding. Categories, multi values and deciles are all tokens."""

    name: str
    kind: Kind
    column: str


@dataclass(frozen=True)
class SparseField:
    """One column of a table, encoded over its own vocabulary."""

    name: str
    kind: Kind
    vocabulary: pa.Array
    matrix: Csr  # profiles × vocabulary


@dataclass(frozen=True)
class ProfileIndex:
    """The profile of each fingerprint."""

    fingerprints: pa.Array
    profiles: np.ndarray

    def find(self, fingerprints: pa.ChunkedArray) -> np.ndarray:
        return np.append(self.profiles, np.int32(-1))[indices_of(fingerprints, self.fingerprints)]


@dataclass(frozen=True)
class Profiles:
    """The distinct feature vectors, numbered by their smallest member so that order follows the ids."""

    members: np.ndarray
    fields: list[SparseField]
    vectors: dict[str, np.ndarray]
    index: ProfileIndex

    def __len__(self) -> int:
        return len(self.members)

    def joined(self) -> tuple[Csr, np.ndarray]:
        """Return the whole feature vectors, as a sparse part and a dense part."""
        dense = np.hstack([np.zeros((len(self), 0), np.float32), *self.vectors.values()])
        return sparse.side_by_side(len(self), [field.matrix for field in self.fields]), dense


NO_PROFILES = Profiles(np.zeros(0), [], {}, ProfileIndex(pa.array([], pa.int64()), np.zeros(0, np.int32)))


def encode_profiles(distinct: pa.Table, features: list[Feature]) -> Profiles:
    """Encode the distinct rows of features, each with its fingerprint, member count and smallest id."""
    distinct = distinct.sort_by(ID)
    members = distinct[MEMBERS].to_numpy().astype(float)
    fields = [_sparse_field(f, distinct[f.column], members) for f in features if f.kind != "vector"]
    vectors = {f.name: _unit_vectors(f.name, distinct[f.column]) for f in features if f.kind == "vector"}
    index = ProfileIndex(distinct[FINGERPRINT].combine_chunks(), np.arange(len(distinct), dtype=np.int32))
    return _merge_equal(Profiles(members, fields, vectors, index))


def _sparse_field(feature: Feature, lists: pa.ChunkedArray, members: np.ndarray) -> SparseField:
    rows, values = flatten(lists)
    values = pc.utf8_normalize(values, "NFC")  # An é is one character or two, by the program that saved it.
    vocabulary = sorted_unique(values)
    if feature.kind == "tokens":
        limits.FEATURE_VALUES.check(len(vocabulary), f"The column {feature.name!r}")
    counts = sparse.from_entries(rows, indices_of(values, vocabulary), 1, (len(lists), len(vocabulary)))
    matrix = _tf_idf(counts, members) if feature.kind == "text" else counts
    return SparseField(feature.name, feature.kind, vocabulary, matrix)


def _tf_idf(counts: Csr, members: np.ndarray) -> Csr:
    """Compute unit rows of count · (1 + ln((1 + documents) / (1 + documents with the word)))."""
    with_word = np.bincount(counts.indices, members[counts.rows], counts.width)
    weights = counts.values * (1 + np.log((1 + members.sum()) / (1 + with_word)))[counts.indices]
    lengths = np.sqrt(np.bincount(counts.rows, weights**2, counts.height))
    return counts.with_values(weights / lengths[counts.rows])


def _unit_vectors(name: str, lists: pa.ChunkedArray) -> np.ndarray:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    present = lengths > 0
    if len(found := np.unique(lengths[present])) > 1:
        raise InputError(
            f"The vectors in column {name!r} have from {found[0]} to {found[-1]} numbers. "
            "Make them all with one model, and leave a missing one null."
        )
    vectors = np.zeros((len(lists), lengths.max(initial=0)), np.float32)
    vectors[present] = flatten(lists)[1].to_numpy().reshape(present.sum(), vectors.shape[1])
    scale = sparse.inverse_root(np.einsum("ij,ij->i", vectors, vectors, dtype=float))
    return np.multiply(vectors, scale[:, None], out=vectors, casting="same_kind")


def _merge_equal(profiles: Profiles) -> Profiles:
    """Merge the rows that differ and yet give one vector, as "red" and "red red" do."""
    matrix, dense = profiles.joined()
    salts = np.random.default_rng(0).integers(2**63, size=matrix.width + dense.shape[1], dtype=np.uint64)
    hashes = np.einsum(
        "ij,j->i", (dense + np.float32(0)).view(np.uint32), salts[matrix.width :], dtype=np.uint64
    )
    np.add.at(hashes, matrix.rows, matrix.values.view(np.uint32) * salts[matrix.indices])
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    kept = np.sort(first)
    merged = np.searchsorted(kept, first)[group].astype(np.int32)
    return Profiles(
        members=np.bincount(merged, profiles.members),
        fields=[SparseField(f.name, f.kind, f.vocabulary, f.matrix.take(kept)) for f in profiles.fields],
        vectors={name: vectors[kept] for name, vectors in profiles.vectors.items()},
        index=ProfileIndex(profiles.index.fingerprints, merged),
    )
