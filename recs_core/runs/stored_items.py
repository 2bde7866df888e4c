"""The part of a saved model that goes by item. It is read alike with Spark and without."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recs_core.config.settings import Settings
from recs_core.numerics.catalogue import Catalogue
from recs_core.runs.warm_start import RunTables


@dataclass(frozen=True)
class StoredItems:
    """A saved model's folder, with the parts that all models have already read back."""

    entry: RunTables
    settings: Settings
    item_table: pa.Table  # `model/items`, with the model's `item_columns`.
    catalogue: Catalogue
    trend: np.ndarray
