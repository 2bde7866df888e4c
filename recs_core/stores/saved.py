"""A model as tables under `model/`, in a run or in a folder of its own. docs/output.md has their columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from recs_core.columns import CATEGORY, ELIGIBLE, ITEM, USER
from recs_core.errors import InputError
from recs_core.inputs.catalogue import Catalogue
from recs_core.inputs.frames import requested_period
from recs_core.inputs.scope import Scope
from recs_core.kernels.arrow import as_csr, as_lists, as_matrix, csr_lists
from recs_core.kernels.audience import Audience
from recs_core.kernels.rules import Access
from recs_core.settings import Settings
from recs_core.spark.packed import Packed, part_count
from recs_core.spark.storage import Location
from recs_core.stores.runs import FORMAT_VERSION, POINTER, Run, open_latest, open_run
from recs_core.stores.shelf import MANIFEST, new_draft

T = TypeVar("T")
Tables = dict[str, DataFrame | pa.Table]
_USERS_PER_BATCH, _USERS_PER_BLOCK = 5000, 30_000


def item_table(catalogue: Catalogue, trend: np.ndarray, **more: pa.Array | np.ndarray) -> pa.Table:
    columns = {
        ITEM: catalogue.ids,
        "profile": catalogue.profiles,
        ELIGIBLE: catalogue.eligible,
        "trend": trend,
    }
    rules = {"is_new": catalogue.is_new, CATEGORY: catalogue.categories, "markets": _words(catalogue.markets)}
    return pa.table(columns | rules | more)


def user_table(
    scope: Scope,
    blocks: Packed[T],
    columns: Callable[[T], tuple[Audience, list[pa.Array]]],
    schema: list[str],
) -> DataFrame:
    """The audience, and then a model's own columns."""
    own = [f"{USER} {scope.user_type.simpleString()}", "profile int", "served boolean", "hidden array<int>"]
    schema = [*own, "markets array<long>", *schema]

    def rows(block: T) -> Iterator[pa.RecordBatch]:
        audience, more = columns(block)
        lists = [csr_lists(audience.access.hidden)[0], _words(audience.access.markets), *more]
        cells = [audience.users, audience.profiles, audience.served]
        cells += [x.cast(pa.list_(x.type.value_type)) for x in lists]  # Spark reads no large lists.
        yield from pa.table(cells, [field.split()[0] for field in schema]).to_batches(_USERS_PER_BATCH)

    return blocks.to_rows(rows, ", ".join(schema))


def audience_in(rows: pa.Table, items: int) -> Audience:
    access = Access(as_csr(rows["hidden"], None, items), as_matrix(rows["markets"]).view(np.uint64))
    return Audience(rows[USER].combine_chunks(), np.array(rows["profile"]), access, np.array(rows["served"]))


def description(model: str, scope: Scope, settings: Settings) -> dict[str, Any]:
    """What a manifest says of the model."""
    markets = scope.markets.to_pylist()
    return {"model": model, "period": scope.period.label, "markets": markets, "settings": settings.as_json()}


def save(spark: SparkSession, path: str | Path, tables: Tables, manifest: dict[str, Any]) -> None:
    folder = Location.of(spark, str(path))
    if folder.modification_times():
        raise InputError(f"{folder} is not empty. Save the model in a new folder.")
    with new_draft(folder, FORMAT_VERSION) as draft:
        for name, table in tables.items():
            draft.write(name, table)
        draft.manifest.update(manifest)
        draft.commit()


@dataclass(frozen=True)
class Saved:
    run: Run
    settings: Settings
    scope: Scope
    items: pa.Table
    users: Packed[pa.Table]


def open_saved(spark: SparkSession, path: str | Path, model: str) -> Saved:
    folder = Location.of(spark, str(path))
    if not ((folder / POINTER).exists() or (folder / MANIFEST).exists()):
        raise InputError(
            f"{folder} holds no model. Give a folder that save() wrote, or one like out/{model}."
        )
    run = open_latest(spark, path) if (folder / POINTER).exists() else open_run(folder)
    if run.manifest.get("model") != model:
        raise InputError(f"{run.path} holds no {model.upper()} model.")
    settings = Settings(**run.manifest["settings"])
    if not settings.output.save_model:
        raise InputError(f"The run {run.path} did not keep its model. Run it with output.save_model = true.")
    items, users = run._on_driver("model/items"), run.table("model/users")
    period = requested_period(run.period, settings)
    assert period is not None
    kinds = users.schema[USER].dataType, run.table("model/items").schema[ITEM].dataType
    names = {USER: settings.events.user, ITEM: settings.events.item}
    scope = Scope(
        spark, period, _catalogue(items), pa.array(run.manifest["markets"], pa.string()), *kinds, names
    )
    parts = part_count(spark, run.manifest["rows"]["model/users"], _USERS_PER_BLOCK)
    return Saved(run, settings, scope, items, Packed.of_rows(users, USER, parts))


def with_saving(settings: Settings) -> Settings:
    return settings.model_copy(update={"output": settings.output.model_copy(update={"save_model": True})})


def _catalogue(items: pa.Table) -> Catalogue:
    eligible, is_new, profiles, categories = (
        np.array(items[x]) for x in (ELIGIBLE, "is_new", "profile", CATEGORY)
    )
    labels, markets = pa.nulls(len(items), pa.string()), as_matrix(items["markets"]).view(np.uint64)
    return Catalogue(items[ITEM].combine_chunks(), labels, eligible, is_new, profiles, categories, markets)


def _words(markets: np.ndarray) -> pa.Array:
    return as_lists(markets.view(np.int64))
