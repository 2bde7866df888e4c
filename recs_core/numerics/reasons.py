"""What a reason is, whichever graph it comes from.

A listed item's *reason* is one of the user's own items that is linked to the listed item. The reason must be
eligible and not disliked by the user, and the link's *strength*, a cosine, must reach
`Constraints.min_reason_strength`. A link by behaviour must also be supported, as support.py describes.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from recs_core.columns import BECAUSE, STRENGTH
from recs_core.numerics.compiled import kernel
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.sparse import Csr


class Reasons(NamedTuple):
    """The reasons of some lists. Both arrays are lists × positions."""

    items: np.ndarray  # int32, with −1 where a listed item has no reason.
    strengths: np.ndarray  # float32, with NaN there.

    @staticmethod
    def none(shape: tuple[int, ...]) -> "Reasons":
        """Make reasons for lists × places of this `shape`, in which no listed item has a reason yet.

        A reason is the user's own item that a list names in `because`, with the strength of its link.
        """
        return Reasons(items=np.full(shape, -1, np.int32), strengths=np.full(shape, np.nan, np.float32))

    @staticmethod
    def from_details(details: Mapping[str, np.ndarray]) -> "Reasons":
        """Read the columns `because` and `because_strength` from `details`, some lists' extra columns.

        The arrays are shared, and not copied.
        """
        return Reasons(items=details[BECAUSE], strengths=details[STRENGTH])

    def as_details(self) -> dict[str, np.ndarray]:
        """Return the columns `because` and `because_strength`, for `Candidates.details`.

        Those are the extra columns of lists. These two name the user's own item that explains a listed item,
        and the strength of the link between the two.
        """
        return {BECAUSE: self.items, STRENGTH: self.strengths}


# The entries of `Scorer.details` for a scorer that gives reasons.
REASON_DETAILS: dict[str, type | list[str]] = {BECAUSE: int, STRENGTH: float}


@kernel
def may_be_reason(item: int, constraints: Constraints, row: int) -> bool:
    """Say whether an item may be named as a reason in the list `row`.

    A reason is the user's own item in a line such as "because you bought …". Postage, say, is in every order
    and explains nothing. Item −1 is no item.
    """
    return bool(item >= 0 and constraints.eligible[item] and not _has_entry(constraints.disliked, row, item))


@kernel
def is_supported(own_item: int, listed_item: int, constraints: Constraints) -> bool:
    """Say whether enough users share two items for the link between them to be shown."""
    pairs = constraints.supported_pairs
    has_no_limit = len(pairs.indptr) == 1
    if has_no_limit or own_item == listed_item:
        return True
    # A row keeps only its item's closest partners, so either row may be the one that has the pair.
    return _has_entry(pairs, own_item, listed_item) or _has_entry(pairs, listed_item, own_item)


@kernel
def _has_entry(matrix: Csr, row: int, column: int) -> bool:
    """Say whether a matrix has an entry at this row and column. A row that it lacks has none."""
    if row >= len(matrix.indptr) - 1:
        return False
    match_count = 0
    # The row is unsorted. With unsigned indices and no branch, its scan is vectorised.
    for entry in range(np.uint64(matrix.indptr[row]), np.uint64(matrix.indptr[row + 1])):
        match_count += matrix.indices[entry] == column
    return match_count > 0


@kernel
def is_strong_enough(strength: float | np.float32, min_strength: float | np.float32) -> bool:
    """Say whether a link can carry a reason. A side filter's negative link goes by its absolute value.

    The link is the cosine between a listed item and the user's own item that `because` would name.
    """
    return bool(np.abs(strength) >= min_strength)


@kernel
def set_reason(reasons: Reasons, row: int, position: int, item: int, strength: float) -> None:
    """Name the user's own `item` as the reason for the item at one position of the list `row`.

    `strength` is the cosine between the two items. The lists show both as `because` and `because_strength`.
    """
    reasons.items[row, position] = item
    # The graphs' cosines are estimates, and can exceed 1.
    reasons.strengths[row, position] = min(strength, 1)


@kernel
def replace_reasons(reasons: Reasons, proposed: Reasons, lists: np.ndarray, constraints: Constraints) -> None:
    """Overwrite `reasons` at each position where the proposed item and its link qualify as a reason.

    A reason is the user's own item that explains the item at the same place of `lists`. The proposed links
    are by behaviour, so they must be supported as well as strong enough. The arrays are lists × places.
    """
    # The minimum is rounded as the strengths are, so that a link of exactly 0.7 reaches a minimum of 0.7.
    min_strength = np.float32(constraints.min_reason_strength)
    list_count, width = proposed.items.shape
    for row in range(list_count):
        for position in range(width):
            item = proposed.items[row, position]
            strength = proposed.strengths[row, position]
            qualifies = is_strong_enough(strength, min_strength) and may_be_reason(item, constraints, row)
            if qualifies and is_supported(item, lists[row, position], constraints):
                set_reason(reasons, row, position, item, strength)
