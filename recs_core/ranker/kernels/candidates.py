"""The candidates that the ranker adds to a model's own, and sums over a user's items for each of them."""

import numpy as np

from recs_core.numerics.compiled import allocating_kernel
from recs_core.numerics.constraints import Constraints, select
from recs_core.numerics.products import largest
from recs_core.numerics.sparse import Csr


@allocating_kernel
def best_linked(weights: Csr, graph: Csr, constraints: Constraints, best: np.ndarray) -> None:
    """Fill each row of `best` with the permitted items that are largest in that row of weights · graph."""
    sums, touched = np.zeros(graph.width, np.float32), np.empty(graph.width + 1, np.int32)
    for row in range(len(best)):
        count = 0
        for entry in range(weights.indptr[row], weights.indptr[row + 1]):
            own, weight = weights.indices[entry], weights.values[entry]
            for edge in range(np.uint64(graph.indptr[own]), np.uint64(graph.indptr[own + 1])):
                item = np.uint32(graph.indices[edge])
                touched[np.uint32(count)] = item
                count += sums[item] == 0
                sums[item] += max(weight * graph.values[edge], np.float32(1e-30))
        # Nearly always, the list can be filled from its few largest.
        for among in (min(2 * best.shape[1], count), count):
            items = largest(sums, touched[:count], among, np.int64(-1)) if among < count else touched[:count]
            select(sums[items], items, constraints, row, best[row])
            if best[row, -1] >= 0 or among == count:
                break
        for item in touched[:count]:
            sums[np.uint32(item)] = 0


@allocating_kernel
def first_entries(pairs: Csr, is_preferred: np.ndarray) -> np.ndarray:
    """Find the entry that stands for each one's row and item: the first preferred one, or else the first."""
    found, place = np.full(len(pairs.indices), -1), np.full(pairs.width, -1)
    for row in range(len(pairs.indptr) - 1):
        start, stop = pairs.indptr[row], pairs.indptr[row + 1]
        for turn in (True, False):
            for entry in range(start, stop):
                item = pairs.indices[entry]
                if item >= 0 and is_preferred[entry] == turn:
                    if place[item] < start:
                        place[item] = entry
                    found[entry] = place[item]
    return found


@allocating_kernel
def linked_sums(weights: Csr, graph: Csr, pairs: Csr) -> tuple[np.ndarray, np.ndarray]:
    """Compute weights · graph at the given pairs, and find the item that gives each the most, or −1."""
    count, place = len(pairs.indices) + 1, np.zeros(graph.width, np.uint32)
    sums, most, givers = (
        np.zeros(count, np.float32),
        np.zeros(count, np.float32),
        np.full(count, -1, np.int32),
    )
    for row in range(len(pairs.indptr) - 1):
        for entry in range(pairs.indptr[row], pairs.indptr[row + 1]):
            place[pairs.indices[entry]] = entry + 1
        for entry in range(weights.indptr[row], weights.indptr[row + 1]):
            own, weight = weights.indices[entry], weights.values[entry]
            for edge in range(np.uint64(graph.indptr[own]), np.uint64(graph.indptr[own + 1])):
                at = place[np.uint32(graph.indices[edge])]
                if at:
                    given = weight * graph.values[edge]
                    sums[at] += given
                    if given > most[at]:
                        most[at], givers[at] = given, own
        for entry in range(pairs.indptr[row], pairs.indptr[row + 1]):
            place[pairs.indices[entry]] = 0
    return sums[1:], givers[1:]


@allocating_kernel
def edge_values(graph: Csr, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Look up these edges. One that the graph lacks, or that starts at −1, is zero."""
    values = np.zeros(len(sources), np.float32)
    for pair, source in enumerate(sources):
        if source >= 0:
            for edge in range(np.uint64(graph.indptr[source]), np.uint64(graph.indptr[source + 1])):
                values[pair] += graph.values[edge] * np.float32(graph.indices[edge] == targets[pair])
    return values


@allocating_kernel
def likeness(weights: Csr, features: Csr, pairs: Csr) -> np.ndarray:
    """Compute weights · features · featuresᵀ at the given pairs."""
    sums, wanted = np.zeros(len(pairs.indices), np.float32), np.zeros(features.width, np.float32)
    for row in range(len(pairs.indptr) - 1):
        for entry in range(weights.indptr[row], weights.indptr[row + 1]):
            own = weights.indices[entry]
            for cell in range(features.indptr[own], features.indptr[own + 1]):
                wanted[features.indices[cell]] += weights.values[entry] * features.values[cell]
        for entry in range(pairs.indptr[row], pairs.indptr[row + 1]):
            item = pairs.indices[entry]
            for cell in range(features.indptr[item], features.indptr[item + 1]):
                sums[entry] += wanted[features.indices[cell]] * features.values[cell]
        for own in weights.indices[weights.indptr[row] : weights.indptr[row + 1]]:
            for cell in range(features.indptr[own], features.indptr[own + 1]):
                wanted[features.indices[cell]] = 0
    return sums


@allocating_kernel
def entries_in(matrix: Csr, pairs: Csr) -> np.ndarray:
    """Find each pair's entry in the matrix, or −1. Only one of the two may hold the item −1."""
    found, place = np.full(len(pairs.indices), -1), np.full(matrix.width + 1, -1)
    for row in range(len(pairs.indptr) - 1):
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            place[matrix.indices[entry]] = entry
        for entry in range(pairs.indptr[row], pairs.indptr[row + 1]):
            if place[pairs.indices[entry]] >= matrix.indptr[row]:
                found[entry] = place[pairs.indices[entry]]
    return found
