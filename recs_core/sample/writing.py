"""Writing the generated shop through Spark, and the config that a job without one reads it with."""

from typing import Any

from pyspark.sql import SparkSession

from recs_core.config.settings import Settings
from recs_core.console import StepTimer
from recs_core.errors import InputError
from recs_core.inputs.numbers_in_sql import mentions
from recs_core.numerics.ranges import chunks
from recs_core.sample.shop import Shop, blocked_table, event_table, item_table, user_table
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import Blocks
from recs_core.storage.layout import SAMPLE
from recs_core.storage.leases import Lease
from recs_core.storage.location import Location

_TABLES = ("events", "users", "items", "blocked")
_MARK = "_GENERATED"  # Says that the tables beside it may be written over.
_EVENTS_PER_TASK = 1_000_000  # Fixed, so that the data does not depend on the cluster.


def config(output: str) -> dict[str, Any]:
    """Return the settings of a job that was given none. conf/sample.toml is the same, with comments."""
    folder = f"{output}/{SAMPLE}"
    return {
        "events": {"path": f"{folder}/events", "time": "time"},
        "users": {"path": f"{folder}/users", "categorical": ["country"], "numeric": ["age"]},
        "items": {
            "path": f"{folder}/items",
            "label": "title",
            "categorical": ["category"],
            "multi": {"tags": "|"},
            "numeric": ["price"],
            "text": ["title"],
            "eligible": "in_stock",
        },
        "output": {"path": output},
    }


def names_another_log(tree: dict[str, Any]) -> bool:
    """Say whether these unchecked settings have a source of their own. A query on `source` is none."""
    if not isinstance(events := tree.get("events", {}), dict):
        return True
    is_on_the_catalog = "sql" in events and not mentions(str(events["sql"]), "source")
    return is_on_the_catalog or bool(events.keys() & {"path", "table", "format"})


def output_of(tree: dict[str, Any]) -> str:
    output = tree.get("output")
    return str(output.get("path", "out")) if isinstance(output, dict) else "out"


def is_read_by(settings: Settings) -> bool:
    return settings.events.path == config(settings.output.path)["events"]["path"]


def write_if_wanted(spark: SparkSession, settings: Settings) -> None:
    """Write the small shop if the settings read it and it is not there yet."""
    if not is_read_by(settings):
        return
    folder = Location.of(spark, settings.output.path, "output.path") / SAMPLE
    with Lease(folder).held("output.path") as lease, lease.turn():
        if not (folder / "events" / "_SUCCESS").exists() and _may_write_in(folder):
            with StepTimer(spark).step("generate the sample") as step:
                write_shop(folder, shop := Shop())
                step.sizes(events=shop.events, users=shop.users, items=shop.items)


def _may_write_in(folder: Location) -> bool:
    return (folder / _MARK).exists() or not any((folder / table).exists() for table in _TABLES)


def write_shop(folder: Location, shop: Shop) -> None:
    if not _may_write_in(folder):
        raise InputError(f"{folder} has tables that would be written over. Give a new folder.")
    (folder / _MARK).write_text("")
    groups = Blocks.from_values(
        Backend(folder.spark), chunks(shop.users, shop.users * _EVENTS_PER_TASK // shop.events)
    )
    users = groups.to_rows(
        lambda some: user_table(shop, some).to_batches(), "user long, country string, age long"
    )
    events = groups.to_rows(
        lambda some: event_table(shop, some).to_batches(),
        "user long, item long, time timestamp, device string, kind string",
    )
    (folder / "items").write_table(item_table(shop))
    (folder / "blocked").write_table(blocked_table(shop))
    users.write.parquet((folder / "users").uri, mode="overwrite")
    events.write.parquet((folder / "events").uri, mode="overwrite")
