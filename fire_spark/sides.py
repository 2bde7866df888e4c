"""The steps that make the side filters, and that bring each user block its neighbours' histories."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pyspark.sql import SparkSession

from fire_spark.kernels.signals import Neighbourhood, no_neighbours
from fire_spark.kernels.similarity import (
    Known,
    SideFilter,
    cosines,
    normalised_similarity,
    polynomial,
    vectors_of,
)
from recs_core import limits
from recs_core.kernels import sparse
from recs_core.kernels.audience import Histories
from recs_core.kernels.profiles import Profiles
from recs_core.kernels.ranges import even_ranges
from recs_core.kernels.sparse import Csr
from recs_core.settings import UserSide
from recs_core.spark.packed import RESULT_BYTES, Packed, part_count
from recs_core.spark.shipping import ship


def similarities(
    spark: SparkSession, profiles: Profiles, side: UserSide, key: str, known: Known | None
) -> Csr:
    """S, between profiles. It is empty if the filter does not use it."""
    count = len(profiles)
    if not count or not any(side.coefficients[1:]):
        return sparse.empty(count, count)
    if known is not None and not known.is_fresh.any():
        return known.edges
    tasks, size = _row_ranges(spark, np.full(count, min(side.neighbours or count, count)), key)
    shipped = ship(spark, (vectors_of(profiles), known))

    def some_rows(rows: slice) -> Csr:
        vectors, known = shipped.open()
        return cosines(vectors, rows, side.threshold, side.neighbours, known)

    return sparse.stack(tasks.map(some_rows).collect(size))


def side_filter(
    spark: SparkSession, similar: Csr, members: np.ndarray, side: UserSide, key: str
) -> SideFilter:
    """Ŝ = Σ coefficients[k] · S̃^k."""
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
    tasks, size = _row_ranges(spark, reach, key)
    shipped = ship(spark, (normal, members))
    powers = tasks.map(lambda rows: polynomial(shipped.open()[0], rows, shipped.open()[1], coefficients))
    return SideFilter(identity, sparse.stack(powers.collect(size)))


def _row_ranges(spark: SparkSession, row_sizes: np.ndarray, key: str) -> tuple[Packed[slice], float]:
    entries = float(row_sizes.sum())
    limits.GRAPH_ENTRIES.check(entries, key)
    ranges = even_ranges(row_sizes + 1, part_count(spark, 8 * entries, RESULT_BYTES))
    return Packed.of_tasks(spark, ranges), 8 * entries


class _Offer(NamedTuple):
    """From a user block to the keeper of a range of profiles."""

    block: int
    held: np.ndarray
    sums: Csr  # Of W over the block's users, for each held profile.
    wanted: np.ndarray


def with_neighbours(blocks: Packed[Histories], side: SideFilter) -> Packed[tuple[Histories, Neighbourhood]]:
    """Each block with what its P1 needs. P1 itself is never stored: it could be users × items.

    Blocks sum W within profiles and send the sums to each profile's keeper, with a list of the profiles that
    they need. The keepers add up the sums and answer.
    """
    identity, count = side.identity, side.between.height
    if not len(side.between.values):
        return blocks.map(lambda x: (_without_profiles(x), no_neighbours(identity, x.weights.width)))
    between, ranges = blocks.ship(side.between), even_ranges(np.ones(count), blocks.parts)

    def needed(block: Histories) -> np.ndarray:
        return np.unique(
            between.open().take(np.unique(block.audience.profiles[block.audience.profiles >= 0])).columns
        )

    def offers(numbered: tuple[int, Histories]) -> Iterator[tuple[int, _Offer]]:
        number, block = numbered
        sums = sparse.from_scipy(
            sparse.one_hot(block.audience.profiles, count).scipy().T @ block.weights.scipy()
        )
        held, wanted = np.flatnonzero(np.diff(sums.starts)), needed(block)
        for keeper, kept in enumerate(ranges):
            mine, asked = (x[(x >= kept.start) & (x < kept.stop)] for x in (held, wanted))
            yield keeper, _Offer(number, mine, sums.take(mine), asked)

    def answers(mail: Iterable[_Offer]) -> list[tuple[int, Csr]]:
        received = list(mail)
        owners = sparse.one_hot(np.concatenate([offer.held for offer in received]), count)
        sums = sparse.from_scipy(owners.scipy().T @ sparse.stack(offer.sums for offer in received).scipy())
        return [(offer.block, sums.take(offer.wanted)) for offer in received]

    def assemble(delivered: tuple[Histories, list[Csr]]) -> tuple[Histories, Neighbourhood]:
        block, pieces = delivered
        sums, lengths = sparse.stack(pieces), np.zeros(count, np.int64)
        lengths[needed(block)] = np.diff(sums.starts)
        own = np.where(np.isin(np.arange(count), block.audience.profiles), np.arange(count), -1)
        near = between.open().take_or_empty(own)
        return block, Neighbourhood(identity, near, sums._replace(starts=sparse.offsets(lengths)))

    return blocks.with_messages(blocks.numbered().route(len(ranges), offers).map(answers)).map(assemble)


def _without_profiles(block: Histories) -> Histories:
    return replace(
        block, audience=replace(block.audience, profiles=np.full_like(block.audience.profiles, -1))
    )
