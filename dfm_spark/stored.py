"""DFM's parameters as a fitted model, as Parquet tables, and back. The tables hold all that ŷ needs."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from dfm_spark.kernels.features import FeatureSpace
from dfm_spark.kernels.hamming import pack_bits
from dfm_spark.kernels.objective import Objective
from dfm_spark.machine import Factors, Parameters
from dfm_spark.scorer import USER_VECTORS, scorer_of
from dfm_spark.settings import DfmSettings
from dfm_spark.warm_start import factor_table, factors_in
from recs_core.columns import ITEM, USER
from recs_core.engine import Blocks
from recs_core.kernels import Catalogue, Users, as_csr, csr_lists
from recs_core.model import Fitted, State, Stored

_CODES = "field string, value string, weight float, code binary"
_ROWS_PER_BATCH = 20_000
_NUMBERS = ("scale", "confidence", "penalty", "balance")


def assembled(
    dfm: DfmSettings,
    catalogue: Catalogue,
    users: Blocks[Users],
    trend: np.ndarray,
    space: FeatureSpace,
    ratings: tuple[float, float],
    codes: Parameters,
    real: Parameters,
) -> Fitted:
    def state(whole: bool) -> State:
        tables = {
            "codes": _codes_table(users, catalogue.ids, space, codes.factors),
            "model/factors": factor_table(real.factors, codes.factors, catalogue.ids, space),
            "model/user_profiles": pa.table([*csr_lists(space.user_profiles)], ["features", "x"]),
            "model/item_profiles": pa.table([*csr_lists(space.item_profiles)], ["features", "x"]),
        }
        return State(tables, {}, USER_VECTORS if whole else ["session"])

    manifest = {
        "intercept": codes.factors.intercept,
        **{name: getattr(codes.objective, name) for name in _NUMBERS},
        "real_intercept": real.factors.intercept,
        "ridge": real.objective.ridge,
        "fields": list(space.fields),
        "contexts": space.contexts,
        "ratings": None if codes.objective.ranking else list(ratings),
    }
    scorer = scorer_of(dfm, catalogue.profiles, space, ratings, codes, real)
    contexts = {name: space.fields[f"context.{name}"] for name in space.contexts}
    return Fitted(scorer, catalogue, users, trend, state, manifest, contexts=contexts)


def load(stored: Stored, dfm: DfmSettings) -> Fitted:
    manifest, count, table = stored.run.manifest, len(stored.items), stored.run.read("model/factors")
    numbers = {name: manifest[name] for name in _NUMBERS}
    objective = Objective(ranking=manifest["ratings"] is None, binary=True, ridge=0.0, **numbers)
    real, codes = factors_in(table, manifest, count)
    low, high = manifest["ratings"] or (0, 0)

    shared = table[count:]
    fields = {
        name: shared.filter(pc.field("field") == name)["value"].combine_chunks()
        for name in manifest["fields"]
    }
    users, items = (stored.run.read(f"model/{side}_profiles") for side in (USER, ITEM))
    user_profiles, item_profiles = (as_csr(x["features"], x["x"], len(shared)) for x in (users, items))
    space = FeatureSpace(fields, user_profiles, item_profiles, manifest["contexts"])
    both = Parameters(objective, codes), Parameters(objective.relaxed(manifest["ridge"]), real)
    return assembled(dfm, stored.catalogue, stored.users, stored.trend, space, (low, high), *both)


def _codes_table(users: Blocks[Users], ids: pa.Array, space: FeatureSpace, factors: Factors) -> DataFrame:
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
