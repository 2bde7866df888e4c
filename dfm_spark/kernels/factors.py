"""The factors that the driver holds. A factor has bits + 1 numbers: a vector b, and then a weight w."""

from typing import NamedTuple

import numpy as np

from dfm_spark.kernels.objective import Objective, sum_towers
from recs_core.numerics.sparse import Csr
from recs_core.numerics.stacking import Stack, by_pieces, stack_in_memory


class Factors(NamedTuple):
    """All factors of one model except the users', which stay in the users' blocks."""

    items: np.ndarray  # items × (bits + 1)
    shared: np.ndarray  # shared features × (bits + 1)
    intercept: float  # w0

    def item_towers(
        self, item_features: Csr, objective: Objective, stack: Stack = stack_in_memory
    ) -> np.ndarray:
        """Return each item's tower, with the model's intercept added to its bias, the last column.

        `item_features` is x as items × shared features.
        """

        def towers_of(items: slice) -> np.ndarray:
            towers = sum_towers(self.items[items], item_features.take(items), self.shared, objective)
            # NumPy would round a plain float, as read from a manifest, to float32 before adding it. It rounds
            # an np.float64, as training gives, after adding it. A loaded model must give the same towers.
            towers[:, -1] += np.float64(self.intercept)
            return towers

        return by_pieces(stack, len(self.items), towers_of)


class Parameters(NamedTuple):
    """What training leaves on the driver, for the codes or for the real-valued model."""

    objective: Objective
    factors: Factors


def has_code(code_factors: np.ndarray) -> np.ndarray:
    """Mark the factors that have a code. A bit is ±1, and a feature that training never met has zeros."""
    return code_factors[:, 0] != 0


def count_flips(before: np.ndarray, after: np.ndarray) -> int:
    """Count the bits that differ between two versions of the same factors. The last column is no bit."""
    return int(np.count_nonzero(before[:, :-1] != after[:, :-1]))
