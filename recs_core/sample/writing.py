"""Writing the generated shop through Spark, and the config that a job without one reads it with."""

from typing import Any

import pyarrow as pa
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
_MARKER_FILE = "_GENERATED"  # Says that the tables beside it may be written over.
_DEFAULT_OUTPUT_PATH = "out"
_EVENTS_PER_TASK = 1_000_000  # Fixed, so that the data does not depend on the cluster.


def config(output_path: str) -> dict[str, Any]:
    """Return the config of a job that was given none, which reads the generated shop under `output_path`.

    conf/sample.toml is the same, with comments.
    """
    folder = f"{output_path}/{SAMPLE}"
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
        "output": {"path": output_path},
    }


def names_another_log(unchecked_config: dict[str, Any]) -> bool:
    """Say whether a config has a source of events of its own, which the generated shop must not replace."""
    events = unchecked_config.get("events", {})
    if not isinstance(events, dict):  # Validation will report this.
        return True
    # In events.sql, `source` stands for the section's own table, which can be the generated shop's. A query
    # without that word reads catalog tables.
    queries_the_catalog = "sql" in events and not mentions(str(events["sql"]), "source")
    return queries_the_catalog or any(key in events for key in ("path", "table", "format"))


def output_path_in(unchecked_config: dict[str, Any]) -> str:
    """Return `output.path` of a config that is not validated yet, or the default if it has none."""
    output = unchecked_config.get("output")
    if not isinstance(output, dict):
        return _DEFAULT_OUTPUT_PATH
    return str(output.get("path", _DEFAULT_OUTPUT_PATH))


def is_read_by(settings: Settings) -> bool:
    """Say whether the settings take their events from the generated shop."""
    return settings.events.path == config(settings.output.path)["events"]["path"]


def write_if_needed(spark: SparkSession, settings: Settings) -> None:
    """Write the shop at its default size, if the settings read it and it is not there yet."""
    if not is_read_by(settings):
        return
    folder = Location.of(spark, settings.output.path, "output.path") / SAMPLE
    with Lease(folder).held("output.path") as lease, lease.turn():  # Two jobs may start at once.
        is_written = (folder / "events" / "_SUCCESS").exists()
        if is_written or not _may_write_in(folder):  # A user's own tables in that folder are left alone.
            return
        shop = Shop()
        with StepTimer(spark).step("generate the sample") as step:
            write_shop(folder, shop)
            step.sizes(events=shop.events, users=shop.users, items=shop.items)


def write_shop(folder: Location, shop: Shop) -> None:
    """Generate a sample shop of these sizes, and write its four tables as Parquet under `folder`.

    They are "events", "users", "items" and "blocked", which has pairs of user and item for `output.exclude`.
    Each Spark task generates a range of the users, with their events. The driver generates the other two. An
    earlier generated shop is written over, but any other tables of those names are an error.
    """
    if not _may_write_in(folder):
        raise InputError(f"{folder} has tables that would be written over. Give a new folder.")
    # Marks the tables as generated, so that a later call may write over them.
    (folder / _MARKER_FILE).write_text("")

    def user_rows(user_range: slice) -> list[pa.RecordBatch]:
        return user_table(shop, user_range).to_batches()

    def event_rows(user_range: slice) -> list[pa.RecordBatch]:
        return event_table(shop, user_range).to_batches()

    # The size of a Spark task is a fixed number of events, so the data does not depend on the cluster.
    users_per_task = shop.users * _EVENTS_PER_TASK // shop.events
    user_ranges = Blocks.from_values(Backend(folder.spark), chunks(shop.users, users_per_task))
    users = user_ranges.to_rows(user_rows, "user long, country string, age long")
    events = user_ranges.to_rows(
        event_rows, "user long, item long, time timestamp, device string, kind string"
    )

    (folder / "items").write_table(item_table(shop))
    (folder / "blocked").write_table(blocked_table(shop))
    users.write.parquet((folder / "users").uri, mode="overwrite")
    # The events come last, since their _SUCCESS says that the whole shop is there.
    events.write.parquet((folder / "events").uri, mode="overwrite")


def _may_write_in(folder: Location) -> bool:
    """Say whether the folder has no table that a shop would replace, other than a generated shop's."""
    is_generated = (folder / _MARKER_FILE).exists()  # `write_shop` leaves this file.
    return is_generated or not any((folder / table).exists() for table in _TABLES)
