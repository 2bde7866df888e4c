"""A model as tables under `model/`, in a run or in a folder of its own. docs/output.md has their columns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession

from recs_core.columns import ITEM, USER
from recs_core.config import Config, requested_period
from recs_core.config.loading import checked
from recs_core.data import IdColumns
from recs_core.engine import Backend, Blocks, Location
from recs_core.engine.gateway import spark_schema
from recs_core.errors import InputError
from recs_core.kernels import Catalogue, Users, as_csr, as_lists, as_matrix, as_vector, csr_lists, sparse
from recs_core.kernels.own_items import FACTS, OwnItems
from recs_core.layout import MANIFEST
from recs_core.model import Model, Stored
from recs_core.ranker.stored import with_stored_rankers
from recs_core.ranking.top_n import TopN
from recs_core.store.entries import Entry, new_entry
from recs_core.store.runs import RUN_FORMAT, latest_run, open_run, pointed_run

_USERS_PER_BATCH, _USERS_PER_BLOCK = 5000, 30_000
_TOGETHER = "bought_together"


def model_tables(top_n: TopN, whole: bool) -> dict[str, DataFrame | pa.Table]:
    """Return what a run keeps of the model. If `whole`, that is all that loading it needs."""
    fitted = top_n.fitted
    tables, item_columns, user_columns = fitted.state(whole)
    tables = {**tables, _TOGETHER: top_n.bought_together()} if top_n.bought_together else tables
    if item_columns is None:
        return dict(tables)
    schema = spark_schema(_user_table(top_n.nobody, user_columns).schema)
    users = fitted.users.to_rows(lambda x: _user_table(x, user_columns).to_batches(_USERS_PER_BATCH), schema)
    items = {
        ITEM: fitted.catalogue.ids,
        "profile": fitted.catalogue.profiles,
        "eligible": fitted.catalogue.eligible,
        "trend": fitted.trend,
        "is_new": fitted.catalogue.is_new,
        "category": fitted.catalogue.groups,
        "boost": fitted.catalogue.boosts,
        "markets": as_lists(fitted.catalogue.tags.view(np.int64)),
    }
    return {**tables, "model/users": users, "model/items": pa.table({**items, **item_columns})}


def description(top_n: TopN, settings: Config) -> dict[str, Any]:
    """Return what a manifest says of the model."""
    return {
        "model": top_n.model.name,
        "period": top_n.period.label,
        "markets": top_n.fitted.catalogue.tag_names.to_pylist(),
        "settings": settings.as_json(),
        **top_n.fitted.manifest,
    }


def save_model(top_n: TopN, path: str | Path) -> None:
    folder = Location.of(top_n.backend.spark, str(path))
    if folder.modification_times():
        raise InputError(f"{folder} is not empty. Save the model in a new folder.")
    with new_entry(folder, RUN_FORMAT) as saved:
        for name, table in model_tables(top_n, whole=True).items():
            saved.write(name, table)
        saved.manifest.update(description(top_n, top_n.settings.changed({"output.save_model": True})))
        saved.commit()


def find_model(model: Model, spark: SparkSession, path: str | Path) -> Entry:
    """Open the folder that `save_model` wrote, or the latest run in a job's folder."""
    folder = Location.of(spark, str(path))
    if not ((is_a_jobs := pointed_run(folder)) or (folder / MANIFEST).exists()):
        raise InputError(
            f"{folder} holds no model. Give a folder that save() wrote, or one like out/{model.name}."
        )
    run = latest_run(folder) if is_a_jobs else open_run(folder)
    if run.manifest.get("model") != model.name:
        raise InputError(f"{run.folder} holds no {model.title} model.")
    if not run.manifest["settings"]["output"]["save_model"]:
        raise InputError(
            f"The run {run.folder} did not keep its model. Run it with output.save_model = true."
        )
    return run


def load_model(model: Model, run: Entry, backend: Backend) -> TopN:
    settings = checked(run.manifest["settings"])
    items, users = run.read("model/items"), run.frame("model/users")
    plain = Catalogue.of(items[ITEM].combine_chunks())
    catalogue = replace(
        plain,
        boosts=as_vector(items["boost"]) if "boost" in items.column_names else plain.boosts,
        is_new=as_vector(items["is_new"]),
        profiles=as_vector(items["profile"]),
        eligible=as_vector(items["eligible"]),
        groups=as_vector(items["category"]),
        tags=as_matrix(items["markets"]).view(np.uint64),
        tag_names=pa.array(run.manifest["markets"], pa.string()),
    )
    count = backend.block_count(run.manifest["rows"]["model/users"], _USERS_PER_BLOCK)
    blocks = Blocks.from_rows(backend, users, USER, count).map(partial(_users_in, items=len(items)))
    stored = Stored(run, catalogue, items, blocks, as_vector(items["trend"]))
    ids = IdColumns.of(settings, users.schema[USER].dataType, run.frame("model/items").schema[ITEM].dataType)
    period = requested_period(run.manifest["period"], settings)
    assert period is not None
    fitted = with_stored_rankers(model.load(stored, model.settings_in(settings)), run)
    together = partial(run.read, _TOGETHER) if _TOGETHER in run.manifest["rows"] else None
    return TopN(model, fitted, settings, period, ids, together)


def _user_table(users: Users, own_columns: Sequence[str]) -> pa.Table:
    lists = {"hidden": csr_lists(users.barred)[0], "markets": as_lists(users.tags.view(np.int64))}
    if "interactions" in own_columns:
        lists["items"], lists["weights"] = csr_lists(users.interactions)
    if "own_items" in own_columns:
        indptr, items, facts = users.own_items or OwnItems.none(len(users))
        lists["own_items"] = pa.LargeListArray.from_arrays(indptr, items)
        lists["own_facts"] = pa.LargeListArray.from_arrays(indptr * len(FACTS), facts.ravel())
    lists |= {name: as_lists(vectors) for name, vectors in users.vectors.items() if name in own_columns}
    # Spark reads no large lists.
    lists = {name: x.cast(pa.list_(x.type.value_type)) for name, x in lists.items()}
    return pa.table(
        {
            USER: users.ids,
            "profile": users.profiles,
            "served": users.served,
            "activity": users.activity,
            **lists,
        }
    )


def _users_in(table: pa.Table, items: int) -> Users:
    rows = dict(zip(table.column_names, table.columns, strict=True))
    has_interactions, own_items = "items" in rows, None
    if "own_items" in rows:
        own, facts = (
            as_csr(rows.pop("own_items"), None, items),
            as_vector(pc.list_flatten(rows.pop("own_facts"))),
        )
        own_items = OwnItems(own.indptr, own.indices, facts.reshape(-1, len(FACTS)))
    # A model that was stored without `activity` has the number of each user's hidden items in its place.
    activity = rows.pop("activity") if "activity" in rows else pc.list_value_length(rows["hidden"])
    return Users(
        activity=as_vector(activity).astype(np.float32),
        ids=rows.pop(USER).combine_chunks(),
        profiles=as_vector(rows.pop("profile")),
        served=as_vector(rows.pop("served")),
        barred=as_csr(rows.pop("hidden"), None, items),
        tags=as_matrix(rows.pop("markets")).view(np.uint64),
        interactions=as_csr(rows.pop("items"), rows.pop("weights"), items)
        if has_interactions
        else sparse.empty(len(table), items),
        vectors={name: as_matrix(lists) for name, lists in rows.items()},
        own_items=own_items,
    )
