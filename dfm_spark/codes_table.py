"""The published table `codes`: the bit code and the weight of every feature that training met."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from dfm_spark.kernels.factors import Factors, has_code
from dfm_spark.kernels.features import FeatureSpace
from dfm_spark.kernels.hamming import pack_bytes
from recs_core.columns import ITEM, USER
from recs_core.numerics.arrow import ids_as_text
from recs_core.numerics.users import Users
from recs_core.spark.blocks import Blocks

_SCHEMA = "field string, value string, weight float, code binary"
_ROWS_PER_BATCH = 20_000


def codes_table(users: Blocks[Users], item_ids: pa.Array, space: FeatureSpace, codes: Factors) -> DataFrame:
    """Make the published table `codes`: field, value, weight and code of each user, item and shared feature.

    `codes` has the items' and shared features' factors, and `space` names the shared features. A feature that
    training never met has no code, and gets no row.
    """
    shared_fields, shared_values = space.fields_and_values()
    # The driver holds these two groups. A broadcast takes them to the workers, and a task writes each.
    groups = users.broadcast(
        {"items": (ITEM, item_ids, codes.items), "shared": (shared_fields, shared_values, codes.shared)}
    )

    def user_rows(block: Users) -> list[pa.RecordBatch]:
        return _code_rows(USER, block.ids, block.vectors["code"])

    def group_rows(name: str) -> list[pa.RecordBatch]:
        fields, values, factors = groups.value[name]
        return _code_rows(fields, values, factors)

    group_names = Blocks.from_values(users.backend, ["items", "shared"])
    return users.to_rows(user_rows, _SCHEMA).union(group_names.to_rows(group_rows, _SCHEMA))


def _code_rows(fields: str | pa.Array, values: pa.Array, factors: np.ndarray) -> list[pa.RecordBatch]:
    """Make the rows (field, value, weight, code) of the factors that have a code, with 8 bits to a byte.

    A field and a value name a feature, such as ("item", "17") or ("user.country", "UK"). `fields` is each
    factor's field, or one field for all.
    """
    packed = pack_bytes(factors)
    row_count, code_bytes = packed.shape
    no_nulls = None  # In place of Arrow's validity bitmap.
    codes = pa.FixedSizeBinaryArray.from_buffers(
        pa.binary(code_bytes), row_count, [no_nulls, pa.py_buffer(packed)]
    )
    columns = {
        "field": pa.repeat(fields, row_count) if isinstance(fields, str) else fields,
        "value": ids_as_text(values),
        "weight": factors[:, -1],
        "code": codes.cast(pa.binary()),
    }
    return pa.table(columns).filter(has_code(factors)).to_batches(_ROWS_PER_BATCH)
