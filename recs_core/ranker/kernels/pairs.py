"""Computing a value for each entry of `pairs`, a sparse users × items matrix, and combining those by user.

A user has a few hundred pairs, so matrix products are evaluated only at those entries.
"""

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.compiled import allocating_kernel
from recs_core.numerics.prefetching import ROWS_AHEAD, prefetch_sparse_row
from recs_core.numerics.sparse import Csr


def reduce_rows(combine: np.ufunc, values: np.ndarray, indptr: np.ndarray) -> np.ndarray:
    """Combine the values of each row that `indptr` delimits on the last axis. An empty row gives zero.

    reduce_rows(np.add, [1, 2, 4], indptr=[0, 2, 2, 3])   →   [3, 0, 4]
    """
    row_count = len(indptr) - 1
    is_filled = np.diff(indptr) > 0
    results = np.zeros((*values.shape[:-1], row_count), values.dtype)
    results[..., is_filled] = combine.reduceat(values, indptr[:-1][is_filled], axis=-1)
    return results


def take_rows(matrix: Csr, rows: np.ndarray) -> Csr:
    """Take some rows of a matrix that may hold the item −1, which `Csr.take` does not allow.

    In a matrix of labels, item −1 is any item that the training split lacks.
    """
    indptr, entries = sparse.entries_of(matrix.indptr, rows)
    return sparse.csr(indptr, matrix.indices[entries], matrix.values[entries], matrix.width)


@allocating_kernel
def graph_scores(weights: Csr, graph: Csr, pairs: Csr) -> tuple[np.ndarray, np.ndarray]:
    """Compute weights · graph at each entry of `pairs`, where `weights` is users × items.

    Also returns, for each entry, the user's item that contributed most, or −1 if none did.

    `pairs` is the users' shortlists, and `graph` is a graph of visits, items × items. The scores become
    signals, and the contributing item may become the reason that a list shows.
    """
    # Entry e is summed in slot e + 1, so that slot 0 can mean "not among this user's pairs".
    slot_of_item = np.zeros(graph.width, np.uint32)
    slot_count = len(pairs.indices) + 1
    sums = np.zeros(slot_count, np.float32)
    top_contributions = np.zeros(slot_count, np.float32)
    top_contributors = np.full(slot_count, -1, np.int32)
    for user in range(len(pairs.indptr) - 1):
        for entry in range(pairs.indptr[user], pairs.indptr[user + 1]):
            slot_of_item[pairs.indices[entry]] = entry + 1
        for own_entry in range(weights.indptr[user], weights.indptr[user + 1]):
            prefetch_sparse_row(graph, weights.indices[min(own_entry + ROWS_AHEAD, len(weights.indices) - 1)])
            own_item = weights.indices[own_entry]
            weight = weights.values[own_entry]
            # Unsigned indices spare numba its check for negative ones.
            for edge in range(np.uint64(graph.indptr[own_item]), np.uint64(graph.indptr[own_item + 1])):
                slot = slot_of_item[np.uint32(graph.indices[edge])]
                if slot != 0:
                    contribution = weight * graph.values[edge]
                    sums[slot] += contribution
                    if contribution > top_contributions[slot]:
                        top_contributions[slot] = contribution
                        top_contributors[slot] = own_item
        for entry in range(pairs.indptr[user], pairs.indptr[user + 1]):
            slot_of_item[pairs.indices[entry]] = 0
    return sums[1:], top_contributors[1:]


@allocating_kernel
def feature_scores(weights: Csr, features: Csr, pairs: Csr) -> np.ndarray:
    """Compute weights · features · featuresᵀ at each entry of `pairs`: how like the user's items the item is.

    `weights` is users × items, and `features` is items × features.
    """
    scores = np.zeros(len(pairs.indices), np.float32)
    user_features = np.zeros(features.width, np.float32)  # One user's row of weights · features.
    for user in range(len(pairs.indptr) - 1):
        for own_entry in range(weights.indptr[user], weights.indptr[user + 1]):
            own_item = weights.indices[own_entry]
            for cell in range(features.indptr[own_item], features.indptr[own_item + 1]):
                user_features[features.indices[cell]] += weights.values[own_entry] * features.values[cell]
        for entry in range(pairs.indptr[user], pairs.indptr[user + 1]):
            item = pairs.indices[entry]
            for cell in range(features.indptr[item], features.indptr[item + 1]):
                scores[entry] += user_features[features.indices[cell]] * features.values[cell]
        # Only the cells that this user touched are cleared, since there may be very many features.
        for own_item in weights.indices[weights.indptr[user] : weights.indptr[user + 1]]:
            for cell in range(features.indptr[own_item], features.indptr[own_item + 1]):
                user_features[features.indices[cell]] = 0
    return scores


@allocating_kernel
def edge_weights(graph: Csr, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Look up graph[sources[n], targets[n]] for each n. A missing edge, or a source of −1, gives zero.

    `graph` is a graph of visits. The weight of its edge is the strength that a list shows with a reason.
    """
    weights = np.zeros(len(sources), np.float32)
    for pair, source in enumerate(sources):
        if source >= 0:
            # The row is unsorted. With unsigned indices and no branch, its scan is vectorised.
            for edge in range(np.uint64(graph.indptr[source]), np.uint64(graph.indptr[source + 1])):
                weights[pair] += graph.values[edge] * np.float32(graph.indices[edge] == targets[pair])
    return weights
