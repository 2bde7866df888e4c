"""A block of users' rows of W, and of its normalised form N."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recs_core.kernels.blocks import EventBlock, pair_weights, time_decay
from recs_core.kernels.sparse import Csr, inverse_root
from recs_core.periods import Period
from recs_core.settings import FireSettings, Repeats


@dataclass(frozen=True)
class MatrixBlock:
    users: pa.Array
    profiles: np.ndarray
    weights: Csr  # Every stored entry is a seen item.

    def take(self, rows: np.ndarray) -> "MatrixBlock":
        return MatrixBlock(self.users.take(rows), self.profiles[rows], self.weights.take(rows))


def decayed_matrix(block: EventBlock, period: Period, fire: FireSettings, repeats: Repeats) -> MatrixBlock:
    """W."""
    decayed = block.weights * time_decay(block.times, period, fire.half_life_days, fire.decay)
    shape = (len(block.users), block.catalogue_size)
    return MatrixBlock(
        block.users, block.profiles, pair_weights(block.owners, block.items, decayed, repeats, shape)
    )


def normalised(weights: Csr, item_degrees: np.ndarray) -> Csr:
    """N = D_U^−½ W D_I^−½."""
    return weights.scaled(inverse_root(weights.row_sums()), inverse_root(item_degrees))
