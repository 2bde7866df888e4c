"""A tiny DFM problem in memory, and its objective straight from the definition."""

from itertools import combinations

import numpy as np

from dfm_spark.kernels.queries import Queries
from dfm_spark.training.machine import UserBlock
from dfm_spark.training.summary import summarize
from recs_core.numerics import sparse
from recs_core.spark.local_blocks import LocalBlocks

BITS = 8
ITEMS = 11
USERS_PER_BLOCK = 6

# The indices of the shared features, field by field.
COUNTRIES = range(2)
DEVICES = range(2, 4)
SESSIONS = range(4, 9)
TAGS = range(9, 13)
SHARED = 13


def tiny_problem(seed, ranking):
    """Return two blocks and their summary. The last item, and each block's last user, have no entries."""
    random = np.random.default_rng(seed)
    item_features = np.zeros((ITEMS, SHARED))
    for item in range(ITEMS):
        item_features[item, random.choice(TAGS, 2, replace=False)] = 0.15
    users = LocalBlocks([UserBlock(number, _random_queries(random, ranking)) for number in range(2)])
    return users, summarize(users, sparse.from_scipy(item_features), ranking, seed)


def _random_queries(random, ranking):
    """Give all users but the last up to two queries, with a country, a device, a session and entries."""
    query_counts = np.append(random.integers(1, 3, USERS_PER_BLOCK - 1), 0)
    features = np.zeros((query_counts.sum(), SHARED))
    entries = np.zeros((query_counts.sum(), ITEMS))
    for query, user in enumerate(np.repeat(range(USERS_PER_BLOCK), query_counts)):
        features[query, COUNTRIES[user % 2]] = 0.3
        features[query, random.choice(DEVICES)] = 1
        features[query, random.choice(SESSIONS, 2, replace=False)] = 0.5
        values = random.uniform(0.1, 2, 4) if ranking else random.choice([-16, -8, 8, 16], 4)
        entries[query, random.choice(ITEMS - 1, 4, replace=False)] = values
    return Queries(sparse.offsets(query_counts), sparse.from_scipy(features), sparse.from_scipy(entries))


def groups(machine):
    """Return the factors of the users, of the items and of the shared features, in float64."""
    users = np.concatenate([block.factors for block in machine.user_blocks.values])
    return [group.astype(float) for group in (users, machine.factors.items, machine.factors.shared)]


def best_agreement(group):
    """Return the largest tr(BᵀD) that a delegate can have: √n times the nuclear norm of the centred codes."""
    codes = group[group[:, 0] != 0, :-1]
    if len(codes) <= BITS:
        return 0
    return np.sqrt(len(codes)) * np.linalg.norm(codes - codes.mean(axis=0), "nuc")


def brute_objective(machine, factors=None, delegates=None):
    """Compute the objective pair by pair. The defaults are the machine's `groups` and the best delegates."""
    objective = machine.objective
    factors = factors or groups(machine)
    total = _brute_loss(machine, *factors)
    for number, group in enumerate(factors):
        vectors = group[:, :-1]
        total += objective.penalty * np.sum(group[:, -1] ** 2) + objective.ridge * np.sum(vectors**2)
        if objective.binary:
            agreement = np.sum(vectors * delegates[number]) if delegates else best_agreement(group)
            total -= 2 * objective.balance * agreement
    return total


def _brute_loss(machine, users, items, shared):
    """Sum the loss over each query's rated items, or for ranking over all items that have entries."""
    objective = machine.objective
    item_features = machine.summary.item_features.scipy().toarray()

    def terms(id_factor, x_values):
        """Return x times the factor, for each feature of a query or an item."""
        return [id_factor, *(x_values[feature] * shared[feature] for feature in np.flatnonzero(x_values))]

    total = 0
    for number, block in enumerate(machine.user_blocks.values):
        query_features = block.queries.features.scipy().toarray()
        entries = block.queries.entries.scipy().toarray()
        for query, user in enumerate(block.queries.user_rows):
            query_terms = terms(users[USERS_PER_BLOCK * number + user], query_features[query])
            is_in_loss = machine.summary.is_trained_item if objective.ranking else entries[query] != 0
            for item in np.flatnonzero(is_in_loss):
                item_terms = terms(items[item], item_features[item])
                total += _pair_loss(machine, query_terms, item_terms, entries[query, item])
    return total


def _pair_loss(machine, query_terms, item_terms, value):
    """Return the loss of one query and one item, whose entry has this value, or 0 if there is no entry."""
    objective = machine.objective
    if objective.ranking:
        query_tower = sum(query_terms)
        item_tower = sum(item_terms)
        predicted = item_tower[-1] + objective.scale * query_tower[:-1] @ item_tower[:-1]
        return (1 + objective.confidence * value) * (1 - predicted) ** 2 if value else predicted**2
    all_terms = query_terms + item_terms
    pairs = sum(one[:-1] @ other[:-1] for one, other in combinations(all_terms, 2))
    predicted = machine.factors.intercept + sum(all_terms)[-1] + objective.scale * pairs
    return (value - predicted) ** 2
