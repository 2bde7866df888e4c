"""DFM as Parquet tables, and back. They hold all that ŷ needs, with or without Spark."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from dfm_spark.kernels.features import FeatureSpace
from dfm_spark.kernels.hamming import pack_bits
from dfm_spark.kernels.objective import Objective
from dfm_spark.machine import Factors
from dfm_spark.trained import Members, Parameters, Trained
from dfm_spark.warm_start import factor_table
from recs_core.columns import ITEM, USER
from recs_core.kernels.arrow import as_csr, as_lists, as_matrix, csr_lists
from recs_core.kernels.audience import Audience
from recs_core.settings import Settings
from recs_core.spark.packed import Packed
from recs_core.stores.saved import Saved, Tables, audience_in, description, item_table, user_table

_CODES = "field string, value string, weight float, code binary"
_ROWS_PER_BATCH = 20_000


def codes_table(trained: Trained) -> DataFrame:
    factors, members, ids = trained.codes.factors, trained.members, trained.scope.catalogue.ids
    shipped = members.ship([(ITEM, ids, factors.items), (*trained.space.names(), factors.shared)])
    users = members.to_rows(lambda block: _code_rows(USER, block.audience.users, block.codes), _CODES)
    groups = Packed.of_tasks(members.spark, [0, 1])
    return users.union(groups.to_rows(lambda group: _code_rows(*shipped.open()[group]), _CODES))


def model_tables(trained: Trained, settings: Settings) -> Tables:
    scope, space, is_whole = trained.scope, trained.space, settings.output.save_model
    schema = ["session array<int>", *["code array<float>", "real array<float>"] * is_whole]

    def columns(block: Members) -> tuple[Audience, list[pa.Array]]:
        return block.audience, [as_lists(x) for x in (block.sessions, *[block.codes, block.real] * is_whole)]

    return {
        "codes": codes_table(trained),
        "model/users": user_table(scope, trained.members, columns, schema),
        "model/items": item_table(scope.catalogue, trained.trend),
        "model/factors": factor_table(
            trained.real.factors, trained.codes.factors, scope.catalogue.ids, space
        ),
        "model/user_profiles": pa.table(list(csr_lists(space.user_profiles)), ["features", "x"]),
        "model/item_profiles": pa.table(list(csr_lists(space.item_profiles)), ["features", "x"]),
    }


def summary(trained: Trained, settings: Settings) -> dict[str, Any]:
    codes, real, space = trained.codes, trained.real, trained.space
    return {
        **description("dfm", trained.scope, settings),
        "intercept": codes.factors.intercept,
        **{name: getattr(codes.objective, name) for name in ("scale", "confidence", "penalty", "balance")},
        "real_intercept": real.factors.intercept,
        "ridge": real.objective.ridge,
        "fields": list(space.fields),
        "contexts": space.contexts,
        "ratings": None if codes.objective.ranking else list(trained.ratings),
        **trained.report,
    }


def restored(saved: Saved) -> Trained:
    manifest, count, table = saved.run.manifest, len(saved.items), saved.run._on_driver("model/factors")
    numbers = {name: manifest[name] for name in ("scale", "confidence", "penalty", "balance")}
    objective = Objective(ranking=manifest["ratings"] is None, binary=True, ridge=0.0, **numbers)
    codes, real = (
        Factors(as_matrix(table[column])[:count], as_matrix(table[column])[count:], manifest[intercept])
        for column, intercept in (("code", "intercept"), ("real", "real_intercept"))
    )

    low, high = manifest["ratings"] or (0, 0)

    def members(rows: pa.Table) -> Members:
        return Members(audience_in(rows, count), *(as_matrix(rows[x]) for x in ("session", "code", "real")))

    return Trained(
        scope=saved.scope,
        space=_space(saved, table[count:]),
        ratings=(low, high),
        codes=Parameters(objective, codes),
        real=Parameters(objective.relaxed(manifest["ridge"]), real),
        members=saved.users.map(members).pin("users to serve"),
        trend=np.array(saved.items["trend"]),
        report={},
    )


def _space(saved: Saved, shared: pa.Table) -> FeatureSpace:
    fields, values = saved.run.manifest["fields"], shared["value"]
    by_field = {name: values.filter(pc.equal(shared["field"], name)).combine_chunks() for name in fields}
    users, items = (saved.run._on_driver(f"model/{side}_profiles") for side in (USER, ITEM))
    profiles = [as_csr(table["features"], table["x"], len(shared)) for table in (users, items)]
    return FeatureSpace(by_field, profiles[0], profiles[1], saved.run.manifest["contexts"])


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
