"""The command line of a benchmark that prints Markdown tables."""

import argparse
from collections.abc import Callable, Iterable, Iterator

from pyspark.sql import SparkSession

from recs_core.spark.session import start_spark

Rows = Iterator[Iterable[object]]  # The first is the header.


def print_tables(description: str, *tables: Callable[[SparkSession], Rows]) -> None:
    by_name, parser = (
        {table.__name__: table for table in tables},
        argparse.ArgumentParser(description=description),
    )
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(by_name)}; by default all")
    chosen, spark = (
        [by_name[name] for name in parser.parse_args().tables or by_name],
        start_spark("benchmark"),
    )
    for table in chosen:
        print_table(table.__doc__, table(spark))


def print_table(title: str, rows: Rows) -> None:
    print(f"\n{title}\n")
    for number, row in enumerate(rows):
        cells = [f"{cell:.4f}".lstrip("0") if isinstance(cell, float) else str(cell) for cell in row]
        print(
            "| " + " | ".join(cells) + " |" + ("" if number else "\n" + "|---" * len(cells) + "|"), flush=True
        )
