"""The Spark steps that compute a side filter Ŝ, for the users or for the items."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fire_spark.kernels.filters import SideFilter
from fire_spark.kernels.similarity import (
    EarlierCosines,
    FeatureVectors,
    clustered_cosine_similarity,
    clusters_for_search,
    cosine_similarity,
    normalised_similarity,
    similarity_polynomial,
)
from fire_spark.warm_start import earlier_cosines, similarity_table
from recs_core import limits
from recs_core.columns import USER
from recs_core.config.fire import FireSettings, SideSettings
from recs_core.dataset.dataset import Dataset
from recs_core.numerics import sparse
from recs_core.numerics.profiles import Profiles
from recs_core.numerics.ranges import even_ranges
from recs_core.numerics.sparse import Csr
from recs_core.runs.warm_start import PreviousRun
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import RESULT_BYTES, Blocks

_BYTES_PER_ENTRY = 8


class FittedSide(NamedTuple):
    """The filter of one side, and what a later warm start needs of it."""

    filter: SideFilter
    warm_start_tables: dict[str, pa.Table]
    drift: float  # The share of members that have come or gone since all cosines were last computed.


def fit_side(side: str, data: Dataset, fire: FireSettings, previous: PreviousRun | None) -> FittedSide:
    """Compute Ŝ for the side "user" or "item", reusing the previous run's cosines if they are valid.

    Also returns the table of the cosines for the next warm start, and their *drift*: the share of users or
    items that have come or gone since all cosines were last computed.
    """
    profiles = data.user_profiles if side == USER else data.item_profiles
    settings = fire.user_side if side == USER else fire.item_side
    section = f"fire.{side}_side"
    with data.timer.step(f"{side} side", quiet=len(profiles) == 0) as step:
        earlier, drift = earlier_cosines(previous, side, profiles)
        similarity = _similarity_matrix(data.backend, profiles, settings, section, earlier)
        reused_count = 0 if earlier is None else int((~earlier.is_new).sum())
        step.sizes(edges=len(similarity.values), profiles_reused=reused_count)

        tables = {}
        if len(similarity.values) > 0:
            tables[f"model/{side}_similarity"] = similarity_table(profiles, similarity)
        return FittedSide(
            side_filter(data.backend, similarity, profiles.members, settings, section), tables, drift
        )


def _similarity_matrix(
    backend: Backend, profiles: Profiles, settings: SideSettings, section: str, earlier: EarlierCosines | None
) -> Csr:
    """Compute S, the largest cosines between the profiles' feature vectors, on the workers.

    S is profiles × profiles, and is left empty if no coefficient of Ŝ would use it. `earlier` has an earlier
    run's cosines, so that only those with a new profile are computed. Errors name the config `section`.
    """
    profile_count = len(profiles)
    # Ŝ = Σ coefficients[k] · S̃^k, for S normalised as S̃. So coefficient 0 needs no cosines.
    if profile_count == 0 or not any(settings.coefficients[1:]):
        return sparse.empty(profile_count, profile_count)
    if earlier is not None and not earlier.is_new.any():
        return earlier.cosines

    vectors = FeatureVectors.of(profiles)
    # With very many profiles that have embeddings, only nearby clusters are compared. None compares all.
    clusters = clusters_for_search(vectors, settings.neighbours) if earlier is None else None
    # A task computes a range of profiles, or else a range of clusters.
    profiles_per_unit = np.ones(profile_count) if clusters is None else np.diff(clusters.edges)
    # `neighbours` = 0 keeps every cosine.
    entries_per_profile = min(settings.neighbours or profile_count, profile_count)
    ranges, result_bytes = _task_ranges(backend, entries_per_profile * profiles_per_unit, section)
    broadcast = backend.broadcast((vectors, earlier, clusters))

    def rows_of_range(units: slice) -> Csr:
        vectors, earlier, clusters = broadcast.value
        if clusters is None:
            return cosine_similarity(vectors, units, settings.threshold, settings.neighbours, earlier)
        return clustered_cosine_similarity(vectors, clusters, units, settings.threshold, settings.neighbours)

    similarity = backend.stack_sparse(ranges.map(rows_of_range).iterate(result_bytes))
    if clusters is None:
        return similarity
    return similarity.take(np.argsort(clusters.members))  # The rows came cluster by cluster.


def side_filter(
    backend: Backend, similarity: Csr, member_counts: np.ndarray, settings: SideSettings, section: str
) -> SideFilter:
    """Compute Ŝ = Σ coefficients[k] · S̃^k from the `similarity` S. Errors name the config `section`.

    S has the cosines between profiles, and S̃ is S scaled by its row sums. `member_counts` has the number of
    users or items with each profile. The result has the term k = 0 as one weight, and the rest as a matrix.
    """
    self_weight = float(settings.coefficients[0])  # S̃^0 is the identity.
    if len(similarity.values) == 0:
        return SideFilter(self_weight, similarity)
    coefficients = list(np.trim_zeros(settings.coefficients, "b"))
    highest_power = len(coefficients) - 1
    normalised = normalised_similarity(similarity, member_counts)
    if highest_power == 1:
        return SideFilter(self_weight, normalised.with_values(coefficients[1] * normalised.values))

    ranges, result_bytes = _task_ranges(backend, _max_row_sizes(normalised, highest_power), section)
    broadcast = backend.broadcast((normalised, member_counts))

    def rows_of_range(rows: slice) -> Csr:
        normalised, member_counts = broadcast.value
        return similarity_polynomial(normalised, rows, member_counts, coefficients)

    return SideFilter(self_weight, sparse.stack(ranges.map(rows_of_range).collect(result_bytes)))


def _max_row_sizes(graph: Csr, power: int) -> np.ndarray:
    """Bound the entries in each row of graph^power, by counting the paths of that length from the row.

    The bound sizes the tasks that compute the powers of a side filter's similarity matrix.
    """
    edges = graph.with_values(np.ones(len(graph.values))).scipy()
    path_counts = np.ones(graph.height)
    for _ in range(power):
        path_counts = np.minimum(edges @ path_counts, graph.height)
    return path_counts


def _task_ranges(backend: Backend, entry_counts: np.ndarray, section: str) -> tuple[Blocks[slice], float]:
    """Cut units of work into a range per task, given how many entries of a matrix each unit will produce.

    Also returns the bytes of the whole matrix. Raises an error that names `section` if the matrix is too
    large.
    """
    total_entries = float(entry_counts.sum())
    limits.GRAPH_ENTRIES.check(total_entries, section)
    total_bytes = _BYTES_PER_ENTRY * total_entries
    costs = entry_counts + 1  # A unit without entries still costs something.
    ranges = even_ranges(costs, backend.block_count(total_bytes, RESULT_BYTES))
    return Blocks.from_values(backend, ranges), total_bytes
