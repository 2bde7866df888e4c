"""The shared features, which are all features but the ids of users and items, and their values x.

A *field* is a column, and each of its values is a feature. Features are numbered field by field:

    user.country [FR, UK]   context.device [desk, phone]   session.item [a, b, c]   item.brand [acme]
                  0   1                     2     3                      4  5  6                7
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recs_core.numerics import sparse
from recs_core.numerics.profiles import Profiles, SparseField
from recs_core.numerics.sparse import Csr

SESSION_FIELD = "session.item"
_MAX_TEXT_TERMS = 1000
_MAX_VECTOR_AXES = 16


@dataclass(frozen=True)
class FeatureSpace:
    """The numbering of the shared features, and each profile's x over them."""

    fields: dict[str, pa.Array]  # Each field's values, as text.
    # These two hold x as profiles × features. An extra last row is empty, and serves profile −1.
    user_profiles: Csr
    item_profiles: Csr
    contexts: list[str]  # The names of the context columns, such as "device".

    def __len__(self) -> int:
        """Return the number of shared features, which is the width of either matrix of profiles."""
        return self.user_profiles.width

    def context_values(self, name: str) -> pa.Array:
        """Return the values of a context column that have a feature."""
        return self.fields[f"context.{name}"]

    def first_index(self, field: str) -> int:
        """Return the index of the first shared feature of a field, such as "context.device".

        Each value of a field is a feature, and the features are numbered field by field.
        """
        names = list(self.fields)
        earlier_fields = names[: names.index(field)]
        return sum(len(self.fields[name]) for name in earlier_fields)

    def fields_and_values(self) -> tuple[pa.Array, pa.Array]:
        """Return each shared feature's field and value, such as "user.country" and "UK", in two arrays."""
        field_sizes = np.array([len(values) for values in self.fields.values()], int)
        field_indices = np.repeat(np.arange(len(self.fields)), field_sizes)
        fields = pa.array(list(self.fields), pa.string()).take(field_indices)
        no_values = pa.array([], pa.string())  # Gives the result its type if there are no fields.
        return fields, pa.concat_arrays([no_values, *self.fields.values()])

    def context_and_session_features(self, contexts: np.ndarray, sessions: np.ndarray) -> Csr:
        """Return x as queries × features: 1 for each context, and 1 split evenly among a session's items.

        `contexts` is queries × context columns, with indices into each column's values. `sessions` is
        queries × `dfm.session`, with item indices. In both, −1 stands for none.
        """
        # For each column of `value_indices`, the index of its first feature. The session's columns all have
        # the same features, one for each item.
        column_offsets = [self.first_index(f"context.{name}") for name in self.contexts]
        session_length = sessions.shape[1]
        if session_length > 0:
            column_offsets += [self.first_index(SESSION_FIELD)] * session_length
        value_indices = np.hstack([contexts, sessions])
        queries, columns = np.nonzero(value_indices >= 0)
        features = np.array(column_offsets, np.int64)[columns] + value_indices[queries, columns]

        is_context = columns < contexts.shape[1]
        session_sizes = np.sum(sessions >= 0, axis=1)
        feature_values = 1 / np.where(is_context, 1, session_sizes[queries])
        return sparse.from_entries(queries, features, feature_values, (len(value_indices), len(self)))


def build_feature_space(
    users: Profiles,
    items: Profiles,
    contexts: dict[str, pa.Array],
    session_items: pa.Array | None,
    side_weight: float,
) -> FeatureSpace:
    """Number the shared features, and give each user and item profile its values x over them.

    A *field* is a column, such as "user.country", and each of its values is a feature. `contexts` has the
    values of each context column, and `session_items` the item ids, if sessions are features. Both are text.
    `side_weight` is the sum of x in a profile that has a value in every field.
    """
    user_fields = _side_fields(users)
    item_fields = _side_fields(items)
    fields = {f"user.{field.name}": field.vocabulary for field in user_fields}
    fields |= {f"context.{name}": values for name, values in contexts.items()}
    if session_items is not None:
        fields[SESSION_FIELD] = session_items
    first_item_feature = sum(len(values) for values in fields.values())
    fields |= {f"item.{field.name}": field.vocabulary for field in item_fields}
    feature_count = sum(len(values) for values in fields.values())

    # The users' features are numbered from 0, and the items' come last.
    return FeatureSpace(
        fields,
        user_profiles=side_features(len(users), user_fields, side_weight, 0, feature_count),
        item_profiles=side_features(len(items), item_fields, side_weight, first_item_feature, feature_count),
        contexts=list(contexts),
    )


def side_features(
    profile_count: int, fields: list[SparseField], side_weight: float, first_feature: int, feature_count: int
) -> Csr:
    """Return x as profiles × all shared features, with an extra empty row for profile −1, which is none.

    `fields` are the columns of the users' or the items' table, each as a matrix of profiles × its values. The
    total x of `side_weight` is split evenly among them, and their features are numbered from `first_feature`.
    """
    by_field = [_with_row_sums(field.matrix, side_weight / len(fields)) for field in fields]
    joined = sparse.side_by_side(profile_count, by_field)
    indptr = np.append(joined.indptr, joined.indptr[-1])
    return sparse.csr(indptr, joined.indices + first_feature, joined.values, feature_count)


def _side_fields(profiles: Profiles) -> list[SparseField]:
    """Return each column of the users' or the items' features as a field: a matrix of profiles × its values.

    Each value gets a code, so text keeps only its most frequent terms, and a vector column its leading axes.
    """
    fields = [
        _keep_frequent_terms(field, profiles.members) if field.kind == "text" else field
        for field in profiles.fields
    ]
    return fields + [_principal_axes_field(name, vectors) for name, vectors in profiles.vectors.items()]


def _keep_frequent_terms(field: SparseField, member_counts: np.ndarray) -> SparseField:
    """Keep a text field's most frequent terms. `member_counts` is each profile's number of users or items."""
    term_counts = np.bincount(field.matrix.indices, member_counts[field.matrix.rows], field.matrix.width)
    most_frequent_first = np.argsort(-term_counts, kind="stable")
    kept_terms = np.sort(most_frequent_first[:_MAX_TEXT_TERMS])
    matrix = sparse.from_scipy(field.matrix.scipy()[:, kept_terms])
    return SparseField(field.name, field.kind, field.vocabulary.take(kept_terms), matrix)


def _principal_axes_field(name: str, vectors: np.ndarray) -> SparseField:
    """Turn a vector column, profiles × dimensions, into sparse features that can each have a code.

    Each leading principal axis gives a feature for either end, named such as "+1" and "-1". A profile has the
    feature of the end that its vector lies toward, with its distance along the axis as the value. A vector of
    zeros is a missing one.
    """
    has_vector = np.count_nonzero(vectors, axis=1) > 0
    mean = vectors.sum(axis=0) / max(has_vector.sum(), 1)
    centred = (vectors - mean) * has_vector[:, None]
    _, ascending_axes = np.linalg.eigh(centred.T @ centred)
    axes = ascending_axes[:, ::-1][:, :_MAX_VECTOR_AXES]
    # An eigenvector's sign is arbitrary. Fixing it lets "+1" mean the same in the next period.
    # The sum of cubes changes sign with the axis, and the tiny term keeps the sign from being 0.
    axis_signs = np.sign(np.sum(axes**3, axis=0) + 1e-12)
    coordinates = centred @ (axes * axis_signs)

    end_names = [f"{end}{axis + 1}" for end in "+-" for axis in range(axes.shape[1])]
    distances = np.hstack([coordinates, -coordinates]).clip(0)
    return SparseField(name, "vector", pa.array(end_names, pa.string()), sparse.from_scipy(distances))


def _with_row_sums(matrix: Csr, row_sum: float) -> Csr:
    """Scale each row that has entries so that they add up to `row_sum`."""
    return matrix.with_values(row_sum * matrix.values / matrix.row_sums()[matrix.rows])
