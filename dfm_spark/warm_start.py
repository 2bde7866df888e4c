"""What a run leaves for a later period: the factors of the items and the shared features, and its choice.

Users' factors follow from those in one step, so they are computed afresh.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfm_spark.kernels.features import FeatureSpace
from dfm_spark.machine import Factors, Layout
from dfm_spark.selection import Choice
from recs_core.columns import ITEM
from recs_core.config.dfm import DfmSettings
from recs_core.config.sources import feature_keys
from recs_core.numerics.arrow import as_lists, as_matrix, indices_of
from recs_core.runs.warm_start import PreviousRun

_MOST_GROWTH = 2  # Past this, the choice was made for another log.
# These keys of `[dfm]` leave the meaning of the factors as it is. Any other, present or future, does not.
_HARMLESS_KEYS = {"rerank", "rounds", "warm_start", "context", "requests", "trend_half_life_days"}
FACTOR_SETTINGS = [
    *(f"dfm.{key}" for key in DfmSettings.model_fields if key not in _HARMLESS_KEYS),
    "events.weight",
    "events.repeats",
    "events.context",
    *feature_keys("users"),
    *feature_keys("items"),
]


class WarmStart(NamedTuple):
    """An earlier run's parameters, in today's order. Features that are new have zeros."""

    choice: Choice
    chosen_on: int  # The entries that the log had then.
    real: Factors
    codes: Factors


def factor_table(real: Factors, codes: Factors, ids: pa.Array, space: FeatureSpace) -> pa.Table:
    factors = [as_lists(np.concatenate([x.items, x.shared])) for x in (real, codes)]
    return pa.table([*_feature_names(ids, space), *factors], ["field", "value", "real", "code"])


def factors_in(table: pa.Table, manifest: dict[str, Any], items: int) -> list[Factors]:
    """Undo `factor_table`, and return the real-valued factors and the codes."""
    matrices = {"real_intercept": as_matrix(table["real"]), "intercept": as_matrix(table["code"])}
    return [Factors(x[:items], x[items:], manifest[intercept]) for intercept, x in matrices.items()]


def earlier_start(
    previous: PreviousRun | None, ids: pa.Array, space: FeatureSpace, layout: Layout
) -> WarmStart | None:
    if previous is None or (table := previous.table("model/factors", FACTOR_SETTINGS)) is None:
        return None
    manifest = previous.run.manifest
    if not 1 / _MOST_GROWTH <= layout.entries / manifest["chosen_on"] <= _MOST_GROWTH:
        return None
    rows = indices_of(
        _keys(*_feature_names(ids, space)), _keys(table["field"], table["value"]).combine_chunks()
    )
    is_known = (rows >= 0) & np.concatenate([layout.trained_items, layout.query_shared | layout.item_shared])
    if is_known[: len(ids)].sum() < layout.trained_items.sum() / 2:
        return None
    real, codes = factors_in(table.take(rows.clip(0)), manifest, len(ids))
    for factors in (real, codes):
        factors.items[~is_known[: len(ids)]] = factors.shared[~is_known[len(ids) :]] = 0
    return WarmStart(Choice(**manifest["choice"]), manifest["chosen_on"], real, codes)


def _feature_names(ids: pa.Array, space: FeatureSpace) -> tuple[pa.Array, pa.Array]:
    """Return the field and the value of each item, and then of each shared feature."""
    fields, values = space.names()
    fields = pa.concat_arrays([pa.repeat(ITEM, len(ids)), fields])
    return fields, pa.concat_arrays([ids.cast(pa.string()), values])


def _keys(fields: pa.Array, values: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(fields, values, "\0")
