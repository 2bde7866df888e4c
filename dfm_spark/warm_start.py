"""What a run leaves for a later period: the items' and shared features' factors, and its chosen settings.

The users' factors follow from those in one update, so they are computed afresh.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfm_spark.kernels.factors import Factors
from dfm_spark.kernels.features import FeatureSpace
from recs_core.columns import ITEM
from recs_core.config.dfm import DfmSettings
from recs_core.config.sources import feature_keys
from recs_core.numerics.arrow import as_lists, as_matrix, ids_as_text, indices_of, take_or
from recs_core.numerics.stacking import Stack, by_pieces
from recs_core.runs.warm_start import PreviousRun

_MAX_GROWTH = 2  # Settings are chosen anew once the log has grown or shrunk by more than this factor.
# These keys of `[dfm]` leave the meaning of the factors as it is. Any other, present or future, does not.
_HARMLESS_KEYS = {"rerank", "rounds", "warm_start", "context", "requests", "trend_half_life_days"}
# An earlier run's factors are used only if it had the same value for each of these settings.
FACTOR_SETTINGS = [
    *(f"dfm.{key}" for key in DfmSettings.model_fields if key not in _HARMLESS_KEYS),
    "events.weight",
    "events.repeats",
    "events.context",
    *feature_keys("users"),
    *feature_keys("items"),
]


class WarmStart(NamedTuple):
    """An earlier run's parameters, in this run's numbering of items and features. New ones have zeros."""

    choice: dict[str, float]  # The fields of the earlier run's `training.selection.Choice`.
    chosen_on: int  # The number of entries that the log had when that choice was made.
    real: Factors
    codes: Factors


def factor_table(real: Factors, codes: Factors, item_ids: pa.Array, space: FeatureSpace) -> pa.Table:
    """Make the table `model/factors`, with a row for each item and then for each shared feature.

    A row has the feature's field and value, such as ("item", "17"), and its factor in the real-valued model
    and in the codes. `load` and a later warm start read it.
    """
    fields, values = _fields_and_values(item_ids, space)
    return pa.table(
        {
            "field": fields,
            "value": values,
            "real": pa.chunked_array([as_lists(real.items), as_lists(real.shared)]),
            "code": pa.chunked_array([as_lists(codes.items), as_lists(codes.shared)]),
        }
    )


def factors_from_table(table: pa.Table, manifest: dict[str, Any], item_count: int) -> tuple[Factors, Factors]:
    """Return the real-valued factors and the codes from the table `model/factors` and its run's manifest.

    The first `item_count` rows are the items', and the others are the shared features'.
    """

    def read(column: str, intercept: float) -> Factors:
        matrix = as_matrix(table[column])
        return Factors(matrix[:item_count], matrix[item_count:], intercept)

    return read("real", manifest["real_intercept"]), read("code", manifest["intercept"])


def read_warm_start(
    previous: PreviousRun | None,
    item_ids: pa.Array,
    space: FeatureSpace,
    is_trained_item: np.ndarray,
    is_trained_feature: np.ndarray,
    entry_count: int,
    stack: Stack,
) -> WarmStart | None:
    """Return the previous run's chosen settings and factors, in this run's order of items and features.

    An item or feature is *trained* if it has entries in this run. Those that are not, or are new, get zeros.

    Returns None if there is no previous run, or if it is stale: its `FACTOR_SETTINGS` differ, the log's size
    has changed too much, or it lacks more than half of the trained items.
    """
    if previous is None:
        return None
    table = previous.table("model/factors", FACTOR_SETTINGS)
    if table is None:
        return None
    manifest = previous.run.manifest
    # "chosen_on" is the number of entries that the log had when the settings were chosen.
    growth = entry_count / manifest["chosen_on"]
    if not 1 / _MAX_GROWTH <= growth <= _MAX_GROWTH:
        return None

    is_trained = np.concatenate([is_trained_item, is_trained_feature])
    real, codes = renumbered_factors(table, manifest, item_ids, space, stack, is_wanted=is_trained)
    is_stored_item = indices_of(ids_as_text(item_ids), values_of(table, ITEM)) >= 0
    if np.sum(is_stored_item & is_trained_item) < is_trained_item.sum() / 2:
        return None
    return WarmStart(manifest["choice"], manifest["chosen_on"], real, codes)


def renumbered_factors(
    table: pa.Table,
    manifest: dict[str, Any],
    item_ids: pa.Array,
    space: FeatureSpace,
    stack: Stack,
    is_wanted: np.ndarray | bool = True,
) -> tuple[Factors, Factors]:
    """Return a run's real-valued factors and its codes for these items and features.

    New ones have zeros. So do those that `is_wanted` leaves out, a mask of the items and then the features.
    """
    keys = _join_keys(*_fields_and_values(item_ids, space))
    stored_keys = _join_keys(table["field"], table["value"]).combine_chunks()
    stored_rows = np.where(is_wanted, indices_of(keys, stored_keys), -1)  # −1 for what the run lacks.

    def read(column: str, intercept: float) -> Factors:
        stored = as_matrix(table[column])
        matrix = by_pieces(stack, len(keys), lambda rows: take_or(stored, stored_rows[rows], absent=0))
        return Factors(matrix[: len(item_ids)], matrix[len(item_ids) :], intercept)

    return read("real", manifest["real_intercept"]), read("code", manifest["intercept"])


def values_of(table: pa.Table, field: str) -> pa.Array:
    """Return the values of one field, such as "user.country", that have a row in `model/factors`."""
    return table["value"].filter(pc.equal(table["field"], field)).combine_chunks()


def _fields_and_values(item_ids: pa.Array, space: FeatureSpace) -> tuple[pa.Array, pa.Array]:
    """Return the field and the value of each item, and then of each shared feature.

    The pair names a feature, such as ("item", "17") or ("user.country", "UK").
    """
    shared_fields, shared_values = space.fields_and_values()
    fields = pa.concat_arrays([pa.repeat(ITEM, len(item_ids)), shared_fields])
    values = pa.concat_arrays([ids_as_text(item_ids), shared_values])
    return fields, values


def _join_keys(fields: pa.Array, values: pa.Array) -> pa.Array:
    """Join each feature's field and value into one text, which identifies the feature across runs."""
    return pc.binary_join_element_wise(fields, values, "\0")
