"""How many people have had an item lately."""

import numpy as np

from recs_core.inputs.dataset import Dataset
from recs_core.kernels.blocks import recent_users


def trend(data: Dataset, half_life_days: float) -> np.ndarray:
    """t, with 1 for the top item.

    Ages run back from the latest event, not from the period's end. The division makes that the same thing,
    and early in a long period nothing underflows.
    """
    now = data.latest
    sums = data.blocks.map(lambda block: recent_users(block, now, half_life_days)).sum((len(data.catalogue),))
    return (sums / (sums.max() or 1)).astype(np.float32)
