"""The published table `codes`: the bit code and the weight of every feature that training met."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from dfm_spark.kernels.features import FeatureSpace
from dfm_spark.kernels.hamming import pack_bits
from dfm_spark.machine import Factors
from recs_core.columns import ITEM, USER
from recs_core.numerics.users import Users
from recs_core.spark.blocks import Blocks

_CODES = "field string, value string, weight float, code binary"
_ROWS_PER_BATCH = 20_000


def codes_table(users: Blocks[Users], ids: pa.Array, space: FeatureSpace, factors: Factors) -> DataFrame:
    held = users.broadcast([(ITEM, ids, factors.items), (*space.names(), factors.shared)])
    of_users = users.to_rows(lambda block: _code_rows(USER, block.ids, block.vectors["code"]), _CODES)
    groups = Blocks.from_values(users.backend, [0, 1])
    return of_users.union(groups.to_rows(lambda group: _code_rows(*held.value[group]), _CODES))


def _code_rows(fields: str | pa.Array, values: pa.Array, factors: np.ndarray) -> list[pa.RecordBatch]:
    packed = pack_bits(factors)
    codes = pa.FixedSizeBinaryArray.from_buffers(
        pa.binary(packed.shape[1]), len(packed), [None, pa.py_buffer(packed)]
    )
    columns = {
        "field": pa.repeat(fields, len(values)) if isinstance(fields, str) else fields,
        "value": values.cast(pa.string()),
        "weight": factors[:, -1],
        "code": codes.cast(pa.binary()),
    }
    return pa.table(columns).filter(factors[:, 0] != 0).to_batches(_ROWS_PER_BATCH)
