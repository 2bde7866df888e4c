"""The steps that make the side filters, and that bring each user block its neighbours' interactions."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fire_spark.kernels.signals import Neighbourhood
from fire_spark.kernels.similarity import (
    Known,
    SideFilter,
    clusters_of,
    cosines,
    cosines_nearby,
    normalised_similarity,
    polynomial,
    vectors_of,
)
from fire_spark.warm_start import earlier_similarities, similarity_table
from recs_core import limits
from recs_core.columns import USER
from recs_core.config.fire import FireSettings, SideSettings
from recs_core.dataset.dataset import Dataset
from recs_core.numerics import sparse
from recs_core.numerics.profiles import Profiles
from recs_core.numerics.ranges import even_ranges
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.runs.warm_start import PreviousRun
from recs_core.spark import spool
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import RESULT_BYTES, Blocks


class FittedSide(NamedTuple):
    """The filter of one side, and what a warm start needs of it."""

    filter: SideFilter
    kept: dict[str, pa.Table]
    drift: float


def fit_side(name: str, data: Dataset, fire: FireSettings, previous: PreviousRun | None) -> FittedSide:
    profiles = data.user_profiles if name == USER else data.item_profiles
    side, key = getattr(fire, f"{name}_side"), f"fire.{name}_side"
    with data.timer.step(f"{name} side", quiet=not len(profiles)) as report:
        known, drift = earlier_similarities(previous, name, profiles)
        similar = similarities(data.backend, profiles, side, key, known)
        report.sizes(edges=len(similar.values), profiles_reused=int((~known.is_fresh).sum()) if known else 0)
        kept = (
            {f"model/{name}_similarity": similarity_table(profiles, similar)} if len(similar.values) else {}
        )
        return FittedSide(side_filter(data.backend, similar, profiles.members, side, key), kept, drift)


def similarities(
    backend: Backend, profiles: Profiles, side: SideSettings, key: str, known: Known | None
) -> Csr:
    """Compute S between the profiles. It is empty if the filter does not use it."""
    count = len(profiles)
    if not count or not any(side.coefficients[1:]):
        return sparse.empty(count, count)
    if known is not None and not known.is_fresh.any():
        return known.edges
    vectors, row_size = vectors_of(profiles), min(side.neighbours or count, count)
    clusters = None if known else clusters_of(vectors, side.neighbours)
    tasks, size = _row_ranges(
        backend, row_size * (np.diff(clusters.edges) if clusters else np.ones(count)), key
    )
    broadcast = backend.broadcast((vectors, known, clusters))

    def some_rows(some: slice) -> Csr:
        vectors, known, clusters = broadcast.value
        if clusters:
            return cosines_nearby(vectors, clusters, some, side.threshold, side.neighbours)
        return cosines(vectors, some, side.threshold, side.neighbours, known)

    similar = spool.stacked(backend.local_folder, tasks.map(some_rows).each(size))
    return similar.take(np.argsort(clusters.members)) if clusters else similar


def side_filter(
    backend: Backend, similar: Csr, members: np.ndarray, side: SideSettings, key: str
) -> SideFilter:
    """Compute Ŝ = Σ coefficients[k] · S̃^k."""
    count = similar.height
    identity, coefficients = float(side.coefficients[0]), list(np.trim_zeros(side.coefficients, "b"))
    if not len(similar.values):
        return SideFilter(identity, similar)
    normal = normalised_similarity(similar, members)
    if len(coefficients) == 2:
        return SideFilter(identity, normal.with_values(coefficients[1] * normal.values))

    links, reach = normal.with_values(np.ones(len(normal.values))).scipy(), np.ones(count)
    for _ in coefficients[1:]:
        reach = np.minimum(links @ reach, count)
    tasks, size = _row_ranges(backend, reach, key)
    broadcast = backend.broadcast((normal, members))
    powers = tasks.map(lambda rows: polynomial(broadcast.value[0], rows, broadcast.value[1], coefficients))
    return SideFilter(identity, sparse.stack(powers.collect(size)))


def _row_ranges(backend: Backend, row_sizes: np.ndarray, key: str) -> tuple[Blocks[slice], float]:
    entries = float(row_sizes.sum())
    limits.GRAPH_ENTRIES.check(entries, key)
    ranges = even_ranges(row_sizes + 1, backend.block_count(8 * entries, RESULT_BYTES))
    return Blocks.from_values(backend, ranges), 8 * entries


class _Offer(NamedTuple):
    """What a user block sends to the keeper of a range of profiles."""

    block: int
    held: np.ndarray
    sums: Csr  # Of W over the block's users, for each held profile.
    wanted: np.ndarray


def with_neighbours(blocks: Blocks[Users], side: SideFilter) -> Blocks[Users]:
    """Give each block what its P1 needs. P1 itself is never stored: it could be users × items.

    Blocks sum W within profiles and send the sums to each profile's keeper, with a list of the profiles that
    they need. The keepers add up the sums and answer.
    """
    identity, count = side.identity, side.between.height
    if not len(side.between.values):
        return blocks
    between, ranges = blocks.broadcast(side.between), even_ranges(np.ones(count), blocks.count)

    def needed(users: Users) -> np.ndarray:
        return np.unique(between.value.take(np.unique(users.profiles[users.profiles >= 0])).indices)

    def offers(numbered: tuple[int, Users]) -> Iterator[tuple[int, _Offer]]:
        number, users = numbered
        sums = sparse.from_scipy(sparse.one_hot(users.profiles, count).scipy().T @ users.interactions.scipy())
        held, wanted = np.flatnonzero(sums.filled), needed(users)
        for keeper, kept in enumerate(ranges):
            mine, asked = (x[(x >= kept.start) & (x < kept.stop)] for x in (held, wanted))
            yield keeper, _Offer(number, mine, sums.take(mine), asked)

    def answers(inbox: Iterable[_Offer]) -> list[tuple[int, Csr]]:
        received = list(inbox)
        owners = sparse.one_hot(np.concatenate([offer.held for offer in received]), count)
        sums = sparse.from_scipy(owners.scipy().T @ sparse.stack(offer.sums for offer in received).scipy())
        return [(offer.block, sums.take(offer.wanted)) for offer in received]

    def assemble(answered: tuple[Users, Iterable[Csr]]) -> Users:
        users, sums, lengths = answered[0], sparse.stack(answered[1]), np.zeros(count, np.int64)
        lengths[needed(users)] = np.diff(sums.indptr)
        own = np.where(np.isin(np.arange(count), users.profiles), np.arange(count), -1)
        near = between.value.take_or_empty(own)
        return replace(
            users, neighbourhood=Neighbourhood(identity, near, sums._replace(indptr=sparse.offsets(lengths)))
        )

    keepers = blocks.numbered().shuffle(len(ranges), offers)
    return blocks.zip(keepers.shuffle(blocks.count, answers)).map(assemble)
