"""The Spark steps that gather what the ranker knows besides the model: of the items, and of each user."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from recs_core import limits
from recs_core.data import Dataset
from recs_core.engine import RESULT_BYTES, Blocks, Totals, spool
from recs_core.kernels import Csr, EventBlock, Users, even_ranges, positions, sparse
from recs_core.kernels.draws import draws_of
from recs_core.model import Fitted
from recs_core.ranker.kernels import items, visits
from recs_core.ranker.kernels.signals import Evidence

# A larger log gives the graphs a sample of its users: enough to fill an item's row, and for one task to hold.
_EVENTS_AN_ITEM, _FEWEST_EVENTS, _MOST_EVENTS = 60, 3_000_000, 30_000_000


def gather(data: Dataset, fitted: Fitted) -> tuple[Evidence, Blocks[Users]]:
    """Return the evidence in the model's order of items, and its users with their own items."""
    catalogue, count = fitted.catalogue, len(fitted.catalogue)
    places = data.events.broadcast(positions(data.catalogue.ids, catalogue.ids))
    events = data.events.map(lambda block: replace(block, items=places.value[block.items]))
    wanted = np.clip(_EVENTS_AN_ITEM * count, _FEWEST_EVENTS, _MOST_EVENTS)
    share = wanted / data.counts["events"] if data.settings.events.time else 0
    seed = data.settings.seed

    def look(block: EventBlock) -> tuple[Totals, Totals, Totals, Csr]:
        own = visits.own_items(block)
        sample = block if share >= 1 else block.only((draws_of(block.users, seed) < share)[block.owners])
        matrix = visits.visit_matrix(sample)
        degrees = np.bincount(matrix.indices, matrix.values**2, count).astype(float)
        extremes = Totals.of(items.item_extremes(own, count), np.maximum, -np.inf)
        return Totals.of(items.item_sums(own, block)), extremes, Totals.of(degrees), matrix

    sums, extremes, degrees, matrices = events.cache_each("visits", look, 4)
    signals = items.item_signals(sums.reduce((count, len(items.SUMS))), extremes.reduce((count, 2), 4))
    graphs = _graphs(matrices, degrees.reduce((count,))) if share else [sparse.empty(count, count)] * 2
    matrices.uncache()

    named = {f"trend.{name}": values for name, values in signals.items()}
    for name, values in zip(data.settings.ranker.signals, catalogue.numbers.T, strict=True):
        named[f"columns.{name}"] = items.as_quantiles(values)
    evidence = Evidence.of(
        named, graphs[0], graphs[1], items.feature_rows(data.item_profiles, catalogue.profiles)
    )
    return evidence, fitted.users.zip(events).map(lambda x: replace(x[0], own_items=visits.own_items(x[1])))


def _graphs(matrices: Blocks[Csr], degrees: np.ndarray) -> list[Csr]:
    """Compute both graphs. A block of items gets the visits around its own, and sums its rows whole."""
    entries = 2 * visits.NEIGHBOURS * int(np.count_nonzero(degrees))
    limits.RANKER_ENTRIES.check(entries, "The ranker's graph of visits")
    work = degrees / (degrees.sum() or 1) + 1 / len(degrees)
    ranges = even_ranges(work, matrices.block_count(8 * entries, RESULT_BYTES))
    known = matrices.broadcast(degrees)

    def to_item_blocks(matrix: Csr) -> Iterator[tuple[int, Csr]]:
        return enumerate(visits.around(matrix, some) for some in ranges)

    def rows_of(received: tuple[int, Iterable[Csr]]) -> tuple[Csr, Csr]:
        return visits.graph_rows(received[1], ranges[received[0]], known.value)

    graphs = [spool.CsrSpool(matrices.backend.local_folder) for _ in range(2)]
    for parts in matrices.shuffle(len(ranges), to_item_blocks).numbered().map(rows_of).each(8 * entries):
        for graph, rows in zip(graphs, parts, strict=True):
            graph.append(rows)
    return [graph.finished() for graph in graphs]
