"""What a fitted model keeps of its input, whether it was fitted here or loaded."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import DataType

from recs_core.columns import ITEM, USER
from recs_core.inputs.asked import distinct_ids
from recs_core.inputs.catalogue import Catalogue
from recs_core.kernels import sparse
from recs_core.kernels.audience import Audience, Histories
from recs_core.kernels.rules import Access
from recs_core.periods import Period


@dataclass(frozen=True)
class Scope:
    spark: SparkSession
    period: Period
    catalogue: Catalogue
    markets: pa.Array  # Their names.
    user_type: DataType
    item_type: DataType
    id_columns: dict[str, str]  # What the events call the user and the item.

    @property
    def nobody(self) -> Histories:
        """A block without users."""
        nothing, users = sparse.empty(0, len(self.catalogue)), pa.array([], to_arrow_type(self.user_type))
        access = Access(nothing, self.catalogue.markets[:0].copy())
        return Histories(Audience(users, np.zeros(0, np.int32), access, np.zeros(0, bool)), nothing)

    def asked(self, frame: DataFrame, *roles: str) -> DataFrame:
        """A caller's distinct users, or users and items, under our names and in the events' types."""
        kinds = {USER: self.user_type, ITEM: self.item_type}
        return distinct_ids(frame, {role: (self.id_columns[role], kinds[role]) for role in roles})
