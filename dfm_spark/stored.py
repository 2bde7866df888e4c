"""What a run keeps so that ŷ can be computed without Spark: `codes/`, `model/` and the manifest's numbers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import ArrayType, IntegerType, StructField, StructType

from dfm_spark.fitting import Trained
from dfm_spark.kernels.hamming import pack_bits
from dfm_spark.machine import UserBlock
from dfm_spark.warm_start import factor_table
from recs_core.columns import ELIGIBLE, ITEM, USER
from recs_core.inputs.dataset import Dataset
from recs_core.kernels import sparse
from recs_core.spark.packed import Packed

_CODES = "field string, value string, weight float, code binary"
_ROWS_PER_BATCH = 20_000


def codes_table(trained: Trained, data: Dataset) -> DataFrame:
    factors, users = trained.codes.factors, trained.users
    shipped = users.ship(
        [(ITEM, data.catalogue.ids, factors.items), (*trained.space.names(), factors.shared)]
    )

    def of_users(block: UserBlock) -> list[pa.RecordBatch]:
        return _code_rows(USER, block.users, block.factors)

    others = Packed.of_tasks(data.spark, [0, 1]).to_rows(
        lambda group: _code_rows(*shipped.open()[group]), _CODES
    )
    return users.to_rows(of_users, _CODES).union(others)


def model_tables(trained: Trained, data: Dataset, trend: np.ndarray) -> dict[str, DataFrame | pa.Table]:
    catalogue, ids = data.catalogue, trained.users.ship(data.catalogue.ids)

    def user_rows(block: UserBlock) -> Iterator[pa.RecordBatch]:
        audience = block.audience
        assert audience is not None
        held = audience.sessions >= 0
        session = _lists(sparse.offsets(held.sum(axis=1)), ids.open().take(audience.sessions[held]))
        seen = _lists(audience.seen.starts, ids.open().take(audience.seen.columns))
        columns = {USER: audience.users, "profile": audience.profiles, "session": session, "seen": seen}
        yield from pa.table(columns).to_batches(_ROWS_PER_BATCH)

    lists = ArrayType(data.item_type)
    kinds = {USER: data.user_type, "profile": IntegerType(), "session": lists, "seen": lists}
    items = {ITEM: catalogue.ids, "profile": catalogue.profiles, ELIGIBLE: catalogue.eligible, "trend": trend}
    profiles = [trained.space.user_profiles, trained.space.item_profiles]
    fields, values = trained.space.names()
    return {
        "model/users": trained.users.to_rows(user_rows, StructType([StructField(*x) for x in kinds.items()])),
        "model/items": pa.table(items),
        "model/factors": factor_table(
            trained.real.factors, trained.codes.factors, catalogue.ids, trained.space
        ),
        "model/profiles": pa.concat_tables(
            pa.table(
                {
                    "profile": x.rows,
                    "field": fields.take(x.columns),
                    "value": values.take(x.columns),
                    "x": x.values,
                }
            )
            for x in profiles
        ),
    }


def summary(trained: Trained) -> dict[str, Any]:
    objective = trained.codes.objective
    return {
        "intercept": trained.codes.factors.intercept,
        **{name: getattr(objective, name) for name in ("scale", "confidence", "penalty", "balance")},
        "contexts": trained.space.contexts,
        "ratings": None if objective.ranking else list(trained.ratings),
        "warm_start": trained.warm_start,
        "choice": trained.choice._asdict(),
        "chosen_on": trained.chosen_on,
        "real_intercept": trained.real.factors.intercept,
        "rounds": [report._asdict() for report in trained.rounds],
    }


def _code_rows(fields: str | pa.Array, values: pa.Array, factors: np.ndarray) -> list[pa.RecordBatch]:
    fields, packed = pa.repeat(fields, len(values)) if isinstance(fields, str) else fields, pack_bits(factors)
    codes = pa.FixedSizeBinaryArray.from_buffers(
        pa.binary(packed.shape[1]), len(packed), [None, pa.py_buffer(packed)]
    )
    columns = {
        "field": fields,
        "value": values.cast(pa.string()),
        "weight": factors[:, -1],
        "code": codes.cast(pa.binary()),
    }
    return pa.table(columns).filter(factors[:, 0] != 0).to_batches(_ROWS_PER_BATCH)


def _lists(starts: np.ndarray, values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(starts.astype(np.int32), values)
