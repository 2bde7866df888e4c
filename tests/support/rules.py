"""The rules from their definition: score everything, filter and sort."""

from collections import Counter

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.markets import all_markets


def no_rules(rows, items, top_n):
    order, none = np.arange(items, dtype=np.int32), np.full(items, -1, np.int32)
    constraints = Constraints(top_n, order, np.ones(items, bool), all_markets(items), none)
    return constraints.for_rows(sparse.empty(rows, items), all_markets(rows))


def random_rules(random, rows, items, top_n):
    """Each constraint is on or off by chance."""

    def markets(count):
        return (
            random.integers(8, size=(count, words), dtype=np.uint64)
            if has_tags
            else all_markets(count, words)
        )

    has_tags, words, eligible = random.random() < 0.5, random.integers(1, 3), random.random(items) < 0.9
    is_cold = eligible & (random.random(items) < random.choice([0, 0.003, 0.1]))
    return Constraints(
        top_n=top_n,
        tie_rank=random.permutation(items).astype(np.int32),
        eligible=eligible,
        item_markets=markets(items),
        categories=random.integers(-random.integers(2), random.choice([2, 9]), items, np.int32),
        category_cap=int(random.choice([0, 1, 3])),
        cold_items=np.flatnonzero(is_cold).astype(np.int32),
        excluded=sparse.from_scipy(random.random((rows, items)) < random.choice([0, 0.3, 0.997], (rows, 1))),
        row_markets=markets(rows),
    )


def permitted(constraints, row):
    shares_tag = (constraints.item_markets & constraints.row_markets[row]).any(axis=1)
    return constraints.eligible & shares_tag & (constraints.excluded.scipy()[row].toarray()[0] == 0)


def in_order(scores, allowed, tie_rank):
    order = np.lexsort((tie_rank, -scores))
    return order[allowed[order]].tolist()


def best_of(scores, constraints, row, among=True):
    ranked = in_order(scores, permitted(constraints, row) & among, constraints.tie_rank)
    return extended([], ranked, constraints.top_n, constraints.categories, constraints.category_cap)


def is_cold(constraints):
    return np.isin(np.arange(len(constraints.eligible)), constraints.cold_items)


def filled(items):
    return items[items >= 0].tolist()


def extended(start, items, length, categories, cap):
    found, counts = list(start), Counter(categories[item] for item in start)
    for item in items:
        is_capped = categories[item] >= 0 < cap <= counts[categories[item]]
        if len(found) < length and item not in found and not is_capped:
            found.append(item)
            counts[categories[item]] += 1
    return found


def expected_list(ranked, newcomers, top_n, categories, cap, slots):
    plain = extended([], ranked, top_n, categories, cap)
    head = plain[: max(len(plain) - slots, 0)]
    placed = extended(head, newcomers, len(plain), categories, cap)
    given_back = extended(placed, ranked, len(plain), categories, cap)[len(placed) :]
    return head + given_back + placed[len(head) :]
