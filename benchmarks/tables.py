"""The command line of a benchmark that prints Markdown tables."""

import argparse
import inspect
from collections.abc import Callable, Iterable, Iterator

from recs_core.spark.session import start_spark

Rows = Iterator[Iterable[object]]  # The first is the header.


def print_tables(description: str, *tables: Callable[..., Rows]) -> None:
    """A table that takes an argument gets a Spark session."""
    by_name = {table.__name__: table for table in tables}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(by_name)}; by default all")
    names = parser.parse_args().tables or by_name
    if unknown := set(names) - set(by_name):
        parser.error(f"there is no table {min(unknown)!r}")
    for table in map(by_name.get, names):
        needs_spark = bool(inspect.signature(table).parameters)
        print_table(table.__doc__, table(start_spark("benchmark")) if needs_spark else table())


def print_table(title: str, rows: Rows) -> None:
    print(f"\n{title}\n")
    for number, row in enumerate(rows):
        cells = [f"{cell:.4f}".lstrip("0") if isinstance(cell, float) else str(cell) for cell in row]
        print(f"| {' | '.join(cells)} |", flush=True)
        if not number:
            print("|---" * len(cells) + "|")
