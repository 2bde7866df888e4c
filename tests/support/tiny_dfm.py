"""A tiny DFM problem in memory, and its objective straight from the definition."""

from itertools import combinations

import numpy as np

from dfm_spark.kernels.queries import Queries
from dfm_spark.machine import UserBlock
from dfm_spark.schedule import survey
from recs_core.numerics import sparse
from recs_core.spark.local_blocks import LocalBlocks

BITS, ITEMS = 8, 11
COUNTRIES, DEVICES, SESSIONS, TAGS = range(2), range(2, 4), range(4, 9), range(9, 13)
SHARED = 13


def tiny_problem(seed, ranking):
    """Two blocks of six users. The last item, and each block's last user, have no entries."""
    random = np.random.default_rng(seed)
    markets = np.zeros((ITEMS, SHARED))
    for item in range(ITEMS):
        markets[item, random.choice(TAGS, 2, replace=False)] = 0.15
    blocks = []
    for number in range(2):
        counts = np.append(random.integers(1, 3, 5), 0)
        features, entries = np.zeros((counts.sum(), SHARED)), np.zeros((counts.sum(), ITEMS))
        for query, user in enumerate(np.repeat(range(6), counts)):
            features[query, [COUNTRIES[user % 2], random.choice(DEVICES)]] = 0.3, 1
            features[query, random.choice(SESSIONS, 2, replace=False)] = 0.5
            values = random.uniform(0.1, 2, 4) if ranking else random.choice([-16, -8, 8, 16], 4)
            entries[query, random.choice(ITEMS - 1, 4, replace=False)] = values
        queries = Queries(sparse.offsets(counts), sparse.from_scipy(features), sparse.from_scipy(entries))
        blocks.append(UserBlock(number, queries))
    users = LocalBlocks(blocks)
    return users, survey(users, sparse.from_scipy(markets), ranking, seed)


def groups(machine):
    """The factors of the users, the items and the shared features."""
    users = np.concatenate([block.factors for block in machine.users.values])
    return [group.astype(float) for group in (users, machine.factors.items, machine.factors.shared)]


def best_agreement(group):
    """The largest tr(BᵀD) that a delegate can have: √n times the nuclear norm of the centred codes."""
    codes = group[group[:, 0] != 0, :-1]
    return np.sqrt(len(codes)) * np.linalg.norm(codes - codes.mean(0), "nuc") if len(codes) > BITS else 0


def brute_objective(machine, factors=None, delegates=None):
    """With the best delegates, unless they are given."""
    objective, (users, items, shared) = machine.objective, factors or groups(machine)
    markets, total = machine.layout.item_features.scipy().toarray(), 0
    for number, block in enumerate(machine.users.values):
        features, entries = (matrix.scipy().toarray() for matrix in block.queries[1:])
        for query, owner in enumerate(block.queries.owners):
            asking = [users[6 * number + owner], *(x * shared[r] for r, x in enumerate(features[query]) if x)]
            for item in np.flatnonzero(machine.layout.trained_items if objective.ranking else entries[query]):
                offered = [items[item], *(x * shared[r] for r, x in enumerate(markets[item]) if x)]
                value = entries[query, item]
                if objective.ranking:
                    y = sum(offered)[-1] + objective.scale * sum(asking)[:-1] @ sum(offered)[:-1]
                    total += (1 + objective.confidence * value) * (1 - y) ** 2 if value else y**2
                else:
                    pairs = sum(a[:-1] @ b[:-1] for a, b in combinations(asking + offered, 2))
                    y = machine.factors.intercept + sum(asking + offered)[-1] + objective.scale * pairs
                    total += (value - y) ** 2
    for number, group in enumerate((users, items, shared)):
        total += objective.penalty * np.sum(group[:, -1] ** 2) + objective.ridge * np.sum(group[:, :-1] ** 2)
        if objective.binary:
            agreement = np.sum(group[:, :-1] * delegates[number]) if delegates else best_agreement(group)
            total -= 2 * objective.balance * agreement
    return total
