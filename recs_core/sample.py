"""Writes the generated shop through Spark, at any size: python -m recs_core.sample --help"""

import argparse
from dataclasses import fields
from typing import Any

from pyspark.sql import SparkSession

from recs_core.config import Config
from recs_core.console import Steps
from recs_core.data.numbers_in_sql import mentions
from recs_core.engine import Backend, Blocks, Location, start_spark
from recs_core.errors import InputError
from recs_core.kernels import chunks
from recs_core.kernels.shop import Shop, blocked_table, event_table, item_table, user_table
from recs_core.layout import SAMPLE
from recs_core.store.leases import Lease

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


def is_read_by(settings: Config) -> bool:
    return settings.events.path == config(settings.output.path)["events"]["path"]


def write_if_wanted(spark: SparkSession, settings: Config) -> None:
    """Write the small shop if the settings read it and it is not there yet."""
    if not is_read_by(settings):
        return
    folder = Location.of(spark, settings.output.path, "output.path") / SAMPLE
    with Lease(folder).held("output.path") as lease, lease.turn():
        if not (folder / "events" / "_SUCCESS").exists() and _may_write_in(folder):
            with Steps(spark).step("generate the sample") as step:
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


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Write a generated shop's events, users and items as Parquet."
    )
    parser.add_argument("folder", help="a path or Hadoop URI")
    for size in fields(Shop):
        parser.add_argument(f"--{size.name}", type=int, default=size.default, help="default: %(default)s")
    flags = vars(parser.parse_args())
    folder, shop = flags.pop("folder"), Shop(**flags)
    if min(shop.events, shop.users, shop.items) < 1 or shop.seed < 0:
        parser.error("the sizes must be positive, and the seed not negative")
    try:
        write_shop(Location.of(start_spark("generate a shop"), folder), shop)
    except InputError as error:
        parser.error(str(error))
    print(f"Wrote {shop.events:,} events, {shop.users:,} users and {shop.items:,} items in {folder}")


if __name__ == "__main__":
    main()
