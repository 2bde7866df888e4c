"""The *support* of two items is the number of distinct users who had both.

Whoever knows one item of a customer could read the customer's other items from a pair with little support.
So no table shows a pair by behaviour unless it is *supported*: it has `MIN_USERS` users or more.

The kernels here count the support of the entries of a product left · right. `right` is rows × items, where a
row is a user or one of a user's baskets, and `left` has some rows of its transpose.
"""

from typing import NamedTuple

import numpy as np

from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.sparse import Csr

MIN_USERS = 3
NOBODY = -1


class Support(NamedTuple):
    """How many users an entry of a product needs, and whose each row of the right matrix is."""

    min_users: int
    row_users: np.ndarray  # A hash in [0, 1) of each row's user. One user's rows are consecutive.


NO_SUPPORT_NEEDED = Support(min_users=0, row_users=np.zeros(0))


@kernel
def count_users(
    left: Csr, right: Csr, row: int, support: Support, counts: np.ndarray, last_users: np.ndarray
) -> None:
    """Add to `counts` the distinct users behind each column of one row of left · right.

    A count stops at `support.min_users`, so it fits in a byte. A stored zero counts for nobody.

    `last_users` has the user who was last counted in each column, and starts as `NOBODY`. A user goes by
    their first entry in the row of `left`, which no other row shares, so it need not be cleared between rows.
    """
    user = NOBODY
    for left_entry in range(left.indptr[row], left.indptr[row + 1]):
        if left.values[left_entry] <= 0:
            continue
        right_row = left.indices[left_entry]
        if user == NOBODY or support.row_users[right_row] != support.row_users[left.indices[user]]:
            user = left_entry
        # Unsigned indices spare numba its check for negative ones.
        for entry in range(np.uint64(right.indptr[right_row]), np.uint64(right.indptr[right_row + 1])):
            column = np.uint32(right.indices[entry])
            if right.values[entry] > 0:
                # A branch on these two would often be mispredicted.
                counts[column] += (counts[column] < support.min_users) & (last_users[column] != user)
                last_users[column] = user


@allocating_kernel
def add_user_counts(left: Csr, right: Csr, support: Support, counts: np.ndarray) -> None:
    """Add the distinct users behind each entry of left · right to the dense matrix `counts`."""
    last_users = np.full(right.width, NOBODY)
    for row in range(len(counts)):
        count_users(left, right, row, support, counts[row], last_users)
