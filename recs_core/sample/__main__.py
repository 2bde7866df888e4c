"""Write the generated shop at any size: python -m recs_core.sample --help"""

import argparse
from dataclasses import fields

from recs_core.errors import InputError
from recs_core.sample.shop import Shop
from recs_core.sample.writing import write_shop
from recs_core.spark.session import start_spark
from recs_core.storage.location import Location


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
