"""Saving and loading a fitted model, as tables under `model/` in a run or in a folder of its own."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from recs_core.columns import ITEM, USER
from recs_core.config.loading import validate_settings
from recs_core.config.periods import parse_iso_time, requested_period, to_datetime
from recs_core.errors import InputError
from recs_core.inputs.id_tables import IdColumns
from recs_core.model import Model, StoredModel
from recs_core.numerics.arrow import as_csr, as_vector, csr_lists
from recs_core.numerics.sparse import Csr
from recs_core.pipeline.fitted import FittedModel
from recs_core.pipeline.shared_tables import catalogue_from_table, item_table, user_table, users_from_table
from recs_core.ranker.storing import load_rankers, ranker_tables
from recs_core.ranker.storing_totals import totals_tables
from recs_core.runs.reading import latest_run, latest_run_path, open_run
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import Blocks
from recs_core.spark.gateway import spark_schema
from recs_core.storage.entries import Entry, new_entry
from recs_core.storage.layout import MANIFEST, RUN_FORMAT
from recs_core.storage.location import Location

ITEMS = "model/items"
_USERS = "model/users"
_SUPPORTED_PAIRS = "model/supported_pairs"
_BOUGHT_TOGETHER = "bought_together"
_USERS_PER_BATCH = 5000
_USERS_PER_BLOCK = 30_000


def model_tables(fitted: FittedModel, loadable: bool) -> dict[str, DataFrame | pa.Table]:
    """Return the tables that every run keeps of its model, and if `loadable` all that `load_model` reads."""
    model = fitted.model
    saved = model.save(loadable)
    tables = dict(saved.tables)
    user_columns = list(saved.user_columns)
    if loadable:
        tables |= _tables_around_the_model(fitted)
        if fitted.ranker:
            # The ranker needs to know how often and how recently each user had each of their items.
            user_columns.append("own_items")
        if fitted.gives_reasons:
            user_columns.append("disliked")
    if fitted.bought_together is not None:
        tables[_BOUGHT_TOGETHER] = fitted.bought_together
    # None means that the model wants neither `model/items` nor `model/users` saved.
    if saved.item_columns is not None:
        # A block without users gives the schema with no Spark job.
        schema = spark_schema(user_table(fitted.no_users, user_columns).schema)
        tables[_USERS] = model.users.to_rows(
            lambda users: user_table(users, user_columns).to_batches(_USERS_PER_BATCH), schema
        )
        tables[ITEMS] = item_table(model.catalogue, model.trend, saved.item_columns)
    return tables


def tables_for_update(fitted: FittedModel) -> dict[str, pa.Table]:
    """Return what the next run needs besides `model_tables` to update the model. All of it goes by item."""
    model = fitted.model
    saved = model.save_for_update()
    assert saved.item_columns is not None
    tables = {ITEMS: item_table(model.catalogue, model.trend, saved.item_columns), **saved.tables}
    if fitted.ranker_totals:
        tables |= totals_tables(fitted.ranker_totals)
    return tables | _tables_around_the_model(fitted)


def _tables_around_the_model(fitted: FittedModel) -> dict[str, pa.Table]:
    """Return the tables of what the pipeline adds to any model: the rankers and the supported pairs."""
    tables = ranker_tables(fitted.ranker, fitted.basket_ranker)
    if fitted.supported_pairs is not None:
        partners, _ = csr_lists(fitted.supported_pairs)
        tables[_SUPPORTED_PAIRS] = pa.table({"partners": partners})
    return tables


def model_manifest(fitted: FittedModel) -> dict[str, Any]:
    """Return the keys and values of a manifest that describe the model."""
    manifest = {
        "model": fitted.model.name,
        "period": fitted.period.label,
        "fitted_until": to_datetime(fitted.latest).isoformat(),
        "markets": fitted.model.catalogue.market_names.to_pylist(),
        "settings": fitted.settings.as_json(),
        **fitted.model.manifest(),
    }
    if fitted.ranker_report is not None:
        manifest["ranker"] = fitted.ranker_report
    if fitted.min_liked_rating is not None:
        manifest["min_liked_rating"] = fitted.min_liked_rating
    return manifest


def save_model(fitted: FittedModel, path: str | Path) -> None:
    """Write a loadable model to a new folder. It writes what has been fitted, and fits nothing."""
    folder = Location.of(fitted.backend.spark, str(path))
    # There is a time for each name in the folder, so this asks whether it holds anything.
    if folder.modification_times():
        raise InputError(f"{folder} is not empty. Save the model in a new folder.")
    # Loading refuses a model whose stored settings lack `output.save_model`.
    loadable = replace(fitted, settings=fitted.settings.changed({"output.save_model": True}))
    with new_entry(folder, RUN_FORMAT) as entry:
        for name, table in model_tables(loadable, loadable=True).items():
            entry.write(name, table)
        entry.manifest.update(model_manifest(loadable))
        entry.commit()


def load_model(model_class: type[Model], backend: Backend, path: str | Path) -> FittedModel:
    """Load from a folder that `save_model` wrote, or from the latest run in a job's folder."""
    entry = _find_model(model_class, backend.spark, path)
    manifest = entry.manifest
    settings = validate_settings(manifest["settings"])
    # The manifest has the period's label, from which the calendar gives its start and end.
    period = requested_period(manifest["period"], settings)
    assert period is not None

    items = entry.read(ITEMS)
    item_count = len(items)
    user_rows = entry.frame(_USERS)
    block_count = backend.block_count(manifest["rows"][_USERS], _USERS_PER_BLOCK)
    users = Blocks.from_rows(backend, user_rows, USER, block_count)
    stored = StoredModel(
        entry=entry,
        settings=settings,
        item_table=items,
        catalogue=catalogue_from_table(items, manifest["markets"]),
        users=users.map(lambda rows: users_from_table(rows, item_count)),
        trend=as_vector(items["trend"]),
    )
    model = model_class.load(stored)
    ranker, basket_ranker = load_rankers(entry, model.scorer, backend.broadcast)
    item_type = entry.frame(ITEMS).schema[ITEM].dataType
    return FittedModel(
        model=model,
        settings=settings,
        period=period,
        # A model that was saved without this time was fitted on events from its period's start or later.
        latest=parse_iso_time(manifest["fitted_until"]) if "fitted_until" in manifest else period.start,
        ids=IdColumns.of(settings, user_rows.schema[USER].dataType, item_type),
        ranker=ranker,
        ranker_report=manifest.get("ranker"),
        basket_ranker=basket_ranker,
        bought_together=entry.read(_BOUGHT_TOGETHER) if _BOUGHT_TOGETHER in manifest["rows"] else None,
        supported_pairs=load_supported_pairs(entry, item_count),
        min_liked_rating=manifest.get("min_liked_rating"),
    )


def load_supported_pairs(entry: Entry, item_count: int) -> Csr | None:
    """Read the pairs that the model may show by behaviour. Format 1 allows a model without them."""
    if _SUPPORTED_PAIRS not in entry.manifest["rows"]:
        return None
    return as_csr(entry.read(_SUPPORTED_PAIRS)["partners"], values=None, width=item_count)


def _find_model(model_class: type[Model], spark: SparkSession, path: str | Path) -> Entry:
    """Open the saved model at `path`: the latest run in a job's folder, or a folder with its own manifest.

    Raise an `InputError` if there is none, if it is of another kind of model, or if it is not loadable.
    """
    folder = Location.of(spark, str(path))
    if latest_run_path(folder):
        entry = latest_run(folder)
    elif (folder / MANIFEST).exists():
        entry = open_run(folder)
    else:
        raise InputError(
            f"{folder} holds no model. Give a folder that save() wrote, or one like out/{model_class.name}."
        )
    if entry.manifest.get("model") != model_class.name:
        raise InputError(f"{entry.folder} holds no {model_class.title} model.")
    if not entry.manifest["settings"]["output"]["save_model"]:
        raise InputError(
            f"The run {entry.folder} did not keep its model. Run it with output.save_model = true."
        )
    return entry
