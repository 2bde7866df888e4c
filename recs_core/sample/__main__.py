"""Write the generated shop at any size: python -m recs_core.sample --help"""

import argparse
from dataclasses import fields

from recs_core.errors import InputError
from recs_core.sample.shop import Shop
from recs_core.sample.writing import write_shop
from recs_core.spark.session import start_spark
from recs_core.storage.location import Location

_MEANINGS = {"visit": "the mean events in a visit, for users who come in visits and then leave; "}


def main() -> None:
    """Write a generated shop of the sizes that the flags give, for trying the jobs at any scale."""
    parser = argparse.ArgumentParser(
        description="Write a generated shop's events, users and items as Parquet."
    )
    parser.add_argument("folder", help="a path or Hadoop URI")
    for field in fields(Shop):
        meaning = f"{_MEANINGS.get(field.name, '')}default: %(default)s"
        parser.add_argument(f"--{field.name}", type=int, default=field.default, help=meaning)
    flags = parser.parse_args()
    shop = Shop(events=flags.events, users=flags.users, items=flags.items, seed=flags.seed, visit=flags.visit)
    if min(shop.events, shop.users, shop.items) < 1 or min(shop.seed, shop.visit) < 0:
        parser.error("the sizes must be positive, and --seed and --visit not negative")
    try:
        spark = start_spark("generate a shop")
        write_shop(Location.of(spark, flags.folder), shop)
    except InputError as error:
        parser.error(str(error))
    print(f"Wrote {shop.events:,} events, {shop.users:,} users and {shop.items:,} items in {flags.folder}")


if __name__ == "__main__":
    main()
