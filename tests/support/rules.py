"""The rules from their definition: score everything, filter and sort."""

from collections import Counter

import numpy as np

from recs_core.kernels import sparse
from recs_core.kernels.markets import everywhere
from recs_core.kernels.rules import Access, Rules


def no_rules(items):
    nothing = np.full(items, -1, np.int32)
    return Rules(
        np.ones(items, bool), np.arange(items, dtype=np.int32), everywhere(items), nothing, 0, nothing[:0], 0
    )


def random_rules(random, users, items):
    """Each rule is on or off by chance."""

    def markets(count, words):
        bits = random.integers(8, size=(count, words), dtype=np.uint64)
        return bits if has_markets else everywhere(count, words)

    has_markets, words, eligible = random.random() < 0.5, random.integers(1, 3), random.random(items) < 0.9
    rules = Rules(
        eligible=eligible,
        tie_rank=random.permutation(items).astype(np.int32),
        markets=markets(items, words),
        categories=random.integers(-random.integers(2), random.choice([2, 9]), items, np.int32),
        cap=int(random.choice([0, 1, 3])),
        newcomers=np.flatnonzero(eligible & (random.random(items) < random.choice([0.003, 0.1]))).astype(
            np.int32
        ),
        slots=int(random.choice([0, 2, 5])),
    )
    hidden = random.random((users, items)) < random.choice([0, 0.3, 0.997], (users, 1))
    return rules, Access(sparse.from_scipy(hidden), markets(users, words))


def permitted(rules, access, row):
    shares_market = (rules.markets & access.markets[row]).any(axis=1)
    return rules.eligible & shares_market & (access.hidden.scipy()[row].toarray()[0] == 0)


def in_order(scores, allowed, tie_rank):
    order = np.lexsort((tie_rank, -scores))
    return order[allowed[order]].tolist()


def extended(start, items, length, categories, cap):
    found, counts = list(start), Counter(categories[item] for item in start)
    for item in items:
        if (
            len(found) < length
            and item not in found
            and not (categories[item] >= 0 < cap <= counts[categories[item]])
        ):
            found.append(item)
            counts[categories[item]] += 1
    return found


def expected_list(ranked, newcomers, top_n, categories, cap, slots):
    plain = extended([], ranked, top_n, categories, cap)
    head = plain[: max(len(plain) - slots, 0)]
    placed = extended(head, newcomers, len(plain), categories, cap)
    given_back = extended(placed, ranked, len(plain), categories, cap)[len(placed) :]
    return head + given_back + placed[len(head) :]
