"""How to open a file, and its first rows as text."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, AtomicType, BinaryType, DataType, StructType

from recs_core.config.sources import Source
from recs_core.errors import InputError
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.sources import format_of, open_table
from recs_core.spark.runtimes import to_arrow
from recs_core.storage.location import Location
from recs_init.draft import unsure

_SAMPLED_ROWS, _SNIFFED_LINES = 50_000, 200
_SEPARATORS = ("::", "\t", ";", ",", "|")
_SIGNATURES = {b"PAR1": "parquet", b"ORC": "orc", b"{": "json", b"[": "json"}


@dataclass
class Sample:
    """One of the user's files or folders."""

    source: dict[str, Any]  # The keys that open it.
    remarks: dict[str, str] = field(default_factory=dict)  # On those keys.
    rows: int = 0
    cells: pd.DataFrame = field(default_factory=pd.DataFrame)  # Each column is named as a setting names it.
    arrays: dict[str, DataType] = field(default_factory=dict)  # The type of each array's elements.

    @property
    def name(self) -> str:
        return self.source["path"].rstrip("/").rpartition("/")[2].lower()

    def named(self, column: str, name: str) -> str:
        """Give a column of a file without a header this name. Returns the name that it then has."""
        if "columns" not in self.source or name in self.cells:
            return column
        self.cells = self.cells.rename(columns={column: name})
        self.source["columns"] = list(self.cells)
        return name


def sample_of(spark: SparkSession, path: str) -> Sample:
    if (example := next(Location.of(spark, path).data_files(), None)) is None:
        raise InputError(f"There is no file at {path}.")
    sample, head = Sample({"path": path}), example.head()
    if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook or an archive. Save it as CSV, or unpack it.")
    signed = next((form for start, form in _SIGNATURES.items() if head.startswith(start)), "csv")
    if (form := format_of(example.name)) is None:
        sample.source["format"] = form = signed
    if form == "csv":
        _describe_text(sample, head, "\t" if ".tsv" in example.name.lower() else ",")
    elif form == "json" and head.lstrip().startswith(b"["):
        sample.source["options"] = {"multiLine": True}
    table = open_table(spark, path, Source(**sample.source), None)
    kinds = {
        name: kind
        for name, kind in _flattened(table.frame.schema)
        if name.split(".")[0] in table.names or name in table.names
    }
    plain = [name for name, kind in kinds.items() if isinstance(kind, AtomicType) and kind != BinaryType()]
    sample.arrays = {name: kind.elementType for name, kind in kinds.items() if isinstance(kind, ArrayType)}
    with as_input_errors(path):
        cells = [F.encode(table.column("", name).cast("string"), "UTF-8") for name in plain]
        first = to_arrow(table.frame.where(~table.malformed).select(*cells).limit(_SAMPLED_ROWS))
        sample.rows = table.frame.count()
    if not len(first):
        raise InputError(f"{path} has no rows that can be read.")
    sample.cells = pd.DataFrame(
        {name: x.cast("string").to_pandas() for name, x in zip(plain, first.columns, strict=True)}
    )
    return sample


def _flattened(schema: StructType, prefix: str = "") -> Iterator[tuple[str, DataType]]:
    for column in schema:
        if isinstance(column.dataType, StructType) and column.name.isidentifier():
            yield from _flattened(column.dataType, f"{prefix}{column.name}.")
        elif not prefix or column.name.isidentifier():
            yield prefix + column.name, column.dataType


def _describe_text(sample: Sample, head: bytes, usual_separator: str) -> None:
    """Guess a CSV file's encoding, separator, title and header."""
    options: dict[str, str] = {}
    text = head.decode("utf-8-sig", "replace")
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        options["encoding"], text = "UTF-16", head.decode("utf-16", "ignore")
    elif "\ufffd" in text[:-3]:
        options["encoding"], text = "windows-1252", head.decode("windows-1252", "replace")
        sample.remarks["options"] = unsure("the file is not UTF-8, and this is the usual other encoding.")
    if "\r" in text and "\n" not in text:
        options["lineSep"] = "\r"
    lines = [line for line in re.split(r"[\r\n]+", text) if line.strip(" \t,;")][:_SNIFFED_LINES]
    separator = max(_SEPARATORS, key=lambda x: _agreement(_split(lines, x)))
    options |= {"sep": separator} if separator != usual_separator else {}
    options |= {"quote": ""} if separator == "::" else {}  # Such files quote nothing, and titles hold quotes.
    sample.source |= {"options": options} if options else {}
    if not (rows := _split(lines, separator)):
        return
    width = pd.Series(map(len, rows)).mode().max()
    titles = next(
        number
        for number, row in enumerate(rows)
        if (len(row) == width and sum(map(bool, row)) > width / 2) or number == len(rows) - 1
    )
    if titles:
        sample.source["title_rows"] = titles
    first, *rest = rows[titles:]
    recurs = any(
        cell and cell == other
        for row in rest
        if row != first
        for cell, other in zip(first, row, strict=False)
    )
    if recurs or any(re.fullmatch(r"[-+]?\d[\d\s.:/TZ+-]*", cell) for cell in first):
        sample.source["columns"] = [f"column{number + 1}" for number in range(width)]
        sample.remarks["columns"] = unsure("the file seems to have no header, so these names are guesses.")


def _split(lines: list[str], separator: str) -> list[list[str]]:
    if len(separator) > 1:
        return [line.split(separator) for line in lines]
    return [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator)]


def _agreement(rows: list[list[str]]) -> float:
    """Measure roughly what share of the rows has the usual number of cells, if that is more than one."""
    widths = pd.Series([len(row) for row in rows if len(row) > 1], dtype=int)
    return round(widths.value_counts().max() / len(rows), 1) if len(widths) else 0
