"""Encoding features as vectors. Users (or items) with the same vector are the *members* of one *profile*."""

from dataclasses import dataclass, replace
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
    """One feature column before encoding. Categories, multi values and deciles are all of the kind tokens."""

    name: str  # As the config and the messages have it.
    kind: Kind
    column: str  # Its name in the table that `encode_profiles` gets, where each value is a list.


@dataclass(frozen=True)
class SparseField:
    """One feature of tokens or text, encoded over its own vocabulary."""

    name: str
    kind: Kind
    vocabulary: pa.Array
    matrix: Csr  # profiles × vocabulary. It holds counts for tokens, and TF-IDF for text.


@dataclass(frozen=True)
class ProfileIndex:
    """The profile of each *fingerprint*: a hash of a user's or an item's features before encoding."""

    fingerprints: pa.Array
    profiles: np.ndarray

    def find(self, fingerprints: pa.ChunkedArray) -> np.ndarray:
        """Return the profile of each fingerprint, or −1 for an unknown fingerprint.

        A fingerprint is a hash of a user's or an item's features before they are encoded.
        """
        positions = indices_of(fingerprints, self.fingerprints)
        # An unknown fingerprint has position −1, which reads the appended last value.
        profiles_then_unknown = np.append(self.profiles, np.int32(-1))
        return profiles_then_unknown[positions]


@dataclass(frozen=True)
class Profiles:
    """The distinct feature vectors. They are numbered in the order of their members' smallest ids."""

    members: np.ndarray  # How many users or items have each profile.
    fields: list[SparseField]
    vectors: dict[str, np.ndarray]  # For each feature of the kind vector, profiles × its dimensions.
    index: ProfileIndex

    def __len__(self) -> int:
        return len(self.members)

    def joined(self) -> tuple[Csr, np.ndarray]:
        """Return two matrices with a row per profile: the sparse fields side by side, and the vectors.

        A sparse field is an encoded feature of tokens or text. The vectors are the dense features, such as
        embeddings.
        """
        sparse_part = sparse.side_by_side(len(self), [field.matrix for field in self.fields])
        no_columns = np.zeros((len(self), 0), np.float32)
        dense_part = np.hstack([no_columns, *self.vectors.values()])
        return sparse_part, dense_part


NO_PROFILES = Profiles(
    members=np.zeros(0),
    fields=[],
    vectors={},
    index=ProfileIndex(pa.array([], pa.int64()), np.zeros(0, np.int32)),
)


def encode_profiles(distinct: pa.Table, features: list[Feature]) -> Profiles:
    """Encode the distinct rows of features of the users, or of the items, as profiles.

    Besides its features, a row has its fingerprint, which is a hash of them, the number of its members, the
    users or items that have them, and the smallest of those ids. Sorting by that id fixes the profiles'
    numbers.
    """
    distinct = distinct.sort_by(ID)
    members = distinct[MEMBERS].to_numpy().astype(float)
    fields = [
        _sparse_field(feature, distinct[feature.column], members)
        for feature in features
        if feature.kind != "vector"
    ]
    vectors = {
        feature.name: _unit_vectors(feature.name, distinct[feature.column])
        for feature in features
        if feature.kind == "vector"
    }
    index = ProfileIndex(distinct[FINGERPRINT].combine_chunks(), np.arange(len(distinct), dtype=np.int32))
    return _merge_equal(Profiles(members, fields, vectors, index))


def _sparse_field(feature: Feature, lists: pa.ChunkedArray, members: np.ndarray) -> SparseField:
    """Encode a feature that has a list of tokens or words for each profile.

    The result has the vocabulary and a matrix of profiles × vocabulary: counts for tokens, and TF-IDF for
    text. `members` says how many users or items have each profile.
    """
    rows, values = flatten(lists)
    values = pc.utf8_normalize(values, "NFC")  # An é is one character or two, by the program that saved it.
    vocabulary = sorted_unique(values)
    if feature.kind == "tokens":
        limits.FEATURE_VALUES.check(len(vocabulary), f"The column {feature.name!r}")
    columns = indices_of(values, vocabulary)
    counts = sparse.from_entries(rows, columns, values=1, shape=(len(lists), len(vocabulary)))
    matrix = _tf_idf(counts, members) if feature.kind == "text" else counts
    return SparseField(feature.name, feature.kind, vocabulary, matrix)


def _tf_idf(counts: Csr, members: np.ndarray) -> Csr:
    """Weigh word counts of profiles × words by TF-IDF, and scale each row to length 1.

    `members` says how many users or items have each profile, and each of them counts as one document.
    """
    document_count = members.sum()
    documents_with_word = np.bincount(counts.indices, members[counts.rows], counts.width)
    idf = 1 + np.log((1 + document_count) / (1 + documents_with_word))
    weights = counts.values * idf[counts.indices]
    row_norms = np.sqrt(np.bincount(counts.rows, weights**2, counts.height))
    return counts.with_values(weights / row_norms[counts.rows])


def _unit_vectors(name: str, lists: pa.ChunkedArray) -> np.ndarray:
    """Return a column of vectors as a float32 matrix with rows of length 1. A missing vector is zeros."""
    sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
    has_vector = sizes > 0
    distinct_sizes = np.unique(sizes[has_vector])
    if len(distinct_sizes) > 1:
        raise InputError(
            f"The vectors in column {name!r} have from {distinct_sizes.min()} to {distinct_sizes.max()} "
            "numbers. Make them all with one model, and leave a missing one null."
        )
    dimensions = sizes.max(initial=0)
    vectors = np.zeros((len(lists), dimensions), np.float32)
    numbers = pc.list_flatten(lists).to_numpy()
    vectors[has_vector] = numbers.reshape(has_vector.sum(), dimensions)
    # The matrix can be large, so neither step makes a float64 copy of it.
    squared_norms = np.einsum("ij,ij->i", vectors, vectors, dtype=float)
    scales = sparse.inverse_root(squared_norms)
    return np.multiply(vectors, scales[:, None], out=vectors, casting="same_kind")


def _merge_equal(profiles: Profiles) -> Profiles:
    """Merge profiles whose features differ yet give one vector, as the texts "red" and "red red" do.

    The first of equal profiles is kept, in the same order. It gets the others' `members`, their counts of
    users or items, and the index leads their fingerprints, the hashes of their raw features, to it.
    """
    _, first_with_hash, hash_numbers = np.unique(
        _vector_hashes(profiles), return_index=True, return_inverse=True
    )
    kept = np.sort(first_with_hash)
    new_profile_of_hash = np.searchsorted(kept, first_with_hash)
    new_profiles = new_profile_of_hash[hash_numbers].astype(np.int32)
    return Profiles(
        members=np.bincount(new_profiles, profiles.members),
        fields=[replace(field, matrix=field.matrix.take(kept)) for field in profiles.fields],
        vectors={name: vectors[kept] for name, vectors in profiles.vectors.items()},
        index=ProfileIndex(profiles.index.fingerprints, new_profiles),
    )


def _vector_hashes(profiles: Profiles) -> np.ndarray:
    """Hash each profile's vector: the sum of each value's bits times its column's random salt, modulo 2⁶⁴.

    Equal vectors get equal hashes, by which duplicate profiles are found.
    """
    sparse_part, dense_part = profiles.joined()
    column_count = sparse_part.width + dense_part.shape[1]
    salts = np.random.default_rng(0).integers(2**63, size=column_count, dtype=np.uint64)
    sparse_salts = salts[: sparse_part.width]
    dense_salts = salts[sparse_part.width :]

    dense_bits = (dense_part + np.float32(0)).view(np.uint32)  # Adding zero gives −0.0 the bits of 0.0.
    hashes = np.einsum("ij,j->i", dense_bits, dense_salts, dtype=np.uint64)
    sparse_bits = sparse_part.values.view(np.uint32)
    np.add.at(hashes, sparse_part.rows, sparse_bits * sparse_salts[sparse_part.indices])
    return hashes
