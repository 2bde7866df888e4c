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
from recs_core.kernels.arrow import as_lists, as_matrix, positions
from recs_core.settings import Settings
from recs_core.stores.runs import Run

_TRAINING_KEYS = (
    "objective",
    "bits",
    "session",
    "half_life_days",
    "scale",
    "confidence",
    "penalty",
    "balance",
)
_MOST_GROWTH = 2  # Past this, the choice was made for another log.


class Start(NamedTuple):
    """Features that are new have zeros."""

    run: str
    choice: Choice
    chosen_on: int  # The entries that the log had then.
    real: Factors
    codes: Factors


def factor_table(real: Factors, codes: Factors, ids: pa.Array, space: FeatureSpace) -> pa.Table:
    fields, values = feature_names(ids, space)
    both = {"real": real, "code": codes}
    columns = {name: as_lists(np.concatenate([x.items, x.shared])) for name, x in both.items()}
    return pa.table({"field": fields, "value": values, **columns})


def feature_names(ids: pa.Array, space: FeatureSpace) -> tuple[pa.Array, pa.Array]:
    """The field and the value of each item, and then of each shared feature."""
    fields, values = space.names()
    return pa.concat_arrays([pa.repeat(ITEM, len(ids)), fields]), pa.concat_arrays(
        [ids.cast(pa.string()), values]
    )


def earlier_start(
    run: Run | None, ids: pa.Array, space: FeatureSpace, layout: Layout, settings: Settings
) -> Start | None:
    if run is None or _recipe(run.manifest["settings"]) != _recipe(settings.as_json()):
        return None
    manifest = run.manifest
    if not 1 / _MOST_GROWTH <= layout.entries / manifest["chosen_on"] <= _MOST_GROWTH:
        return None
    table = run._on_driver("model/factors")
    rows = positions(
        _keys(*feature_names(ids, space)), _keys(table["field"], table["value"]).combine_chunks()
    )
    is_known = (rows >= 0) & np.concatenate([layout.trained_items, layout.query_shared | layout.item_shared])
    if is_known[: len(ids)].sum() < layout.trained_items.sum() / 2:
        return None

    def factors(column: str, intercept: str) -> Factors:
        items, shared = np.split(as_matrix(table[column])[rows] * is_known[:, None], [len(ids)])
        return Factors(items, shared, manifest[intercept])

    both = factors("real", "real_intercept"), factors("code", "intercept")
    return Start(run._name, Choice(**manifest["choice"]), manifest["chosen_on"], *both)


def _keys(fields: pa.Array, values: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(fields, values, "\0")


def _recipe(settings: dict[str, Any]) -> list[Any]:
    return [*map(settings["dfm"].get, _TRAINING_KEYS), *map(settings["events"].get, ("weight", "repeats"))]
