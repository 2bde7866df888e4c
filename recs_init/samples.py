"""Finding out how to open a user's file, and reading its first rows as text."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, AtomicType, BinaryType, DataType, StructType

from recs_core.config.sources import Source
from recs_core.errors import InputError
from recs_core.inputs.csv_layout import find_layout
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.sources import format_of, open_table
from recs_core.inputs.table import Table
from recs_core.spark.runtimes import to_arrow
from recs_core.storage.location import Location
from recs_init.draft import Draft, unsure

_SAMPLED_ROWS = 50_000


@dataclass
class Sample:
    """One of the user's files or folders, with its first rows."""

    source: dict[str, Any]  # The settings that open it, such as `path` and `options`.
    comments: dict[str, str] = field(default_factory=dict)  # On those settings, by name.
    row_count: int = 0  # Of the whole file.
    # The first rows of the columns with single values, as text. A struct's field is named like `user.id`.
    cells: pd.DataFrame = field(default_factory=pd.DataFrame)
    array_columns: dict[str, DataType] = field(default_factory=dict)  # The type of each one's elements.

    @property
    def path(self) -> str:
        return self.source["path"]

    @property
    def file_name(self) -> str:
        """The last part of the path, in lower case."""
        _, _, name = self.path.rstrip("/").rpartition("/")
        return name.lower()

    def rename_if_headerless(self, column: str, new_name: str) -> str:
        """Give a column of a CSV file without a header a name such as "user", if that name is free.

        Such a file's names are made up, and stand in its setting `columns`. Returns the name that the column
        has afterwards.
        """
        is_headerless = "columns" in self.source
        if not is_headerless or new_name in self.cells:
            return column
        self.cells = self.cells.rename(columns={column: new_name})
        self.source["columns"] = list(self.cells)
        return new_name

    def example_values(self, column: str) -> str:
        """Return the start of a column's first three distinct values, for a comment."""
        values = self.cells[column].dropna().unique()[:3]
        return ", ".join(repr(value[:30]) for value in values) + ", …"

    def add_source_to(self, draft: Draft, section: str) -> None:
        """Start a section of the drafted config with this file's settings, and name the file at the top."""
        draft.findings.append(f"{self.path}: {self.row_count:,} rows, taken for the {section}.")
        for name, value in self.source.items():
            draft.set(f"{section}.{name}", value, self.comments.get(name))


def read_sample(spark: SparkSession, path: str, encoding: str | None) -> Sample:
    """Guess how to open a file, folder or glob, and read what `recs-init` guesses its columns' roles from.

    That is the first rows as text, the element types of the array columns, and the count of all rows.
    """
    sample = _guess_source(spark, path, encoding)
    # The file has no config section yet, so messages name it by its path. No period applies.
    table = open_table(spark, path, Source(**sample.source), period=None)
    single_valued_columns = []
    for name, data_type in _user_column_types(table).items():
        if isinstance(data_type, ArrayType):
            sample.array_columns[name] = data_type.elementType
        elif isinstance(data_type, AtomicType) and data_type != BinaryType():
            single_valued_columns.append(name)
    with as_input_errors(path):
        sample.cells = _first_rows_as_text(table, single_valued_columns)
        sample.row_count = table.frame.count()
    if len(sample.cells) == 0:
        raise InputError(f"{path} has no rows that can be read.")
    return sample


def _guess_source(spark: SparkSession, path: str, encoding: str | None) -> Sample:
    """Return a sample without rows, whose `source` has the settings that a job needs to open a path.

    A job finds the format and the layout itself. It needs only names for a CSV file without a header.
    """
    first_file = next(Location.of(spark, path).data_files(), None)
    if first_file is None:
        raise InputError(f"There is no file at {path}.")
    sample = Sample({"path": path})
    file_format = format_of(first_file)
    if encoding and file_format in ("csv", "json"):
        sample.source["options"] = {"encoding": encoding}
    if file_format != "csv":
        return sample

    options = sample.source.get("options", {})
    layout = find_layout(first_file.head(), Source(), options, wanted_names=set(), default_separator=",")
    if layout and layout.header_looks_like_data:
        sample.source["columns"] = [f"column{index + 1}" for index in range(len(layout.top_rows[-1]))]
        sample.comments["columns"] = unsure("the file seems to have no header, so these names are guesses.")
        if layout.title_rows:
            sample.source["title_rows"] = layout.title_rows
    return sample


def _user_column_types(table: Table) -> dict[str, DataType]:
    """Return the types of the user's columns by name, with each struct replaced by its fields."""
    user_columns = set(table.names)
    schema = StructType([column for column in table.frame.schema if column.name in user_columns])
    return dict(_flattened(schema))


def _flattened(schema: StructType, prefix: str = "") -> Iterator[tuple[str, DataType]]:
    """Yield each column's name and type, with a struct's fields named like `user.id`.

    A name with a point in it is skipped at any depth but the top, since such a path would be ambiguous.
    """
    for column in schema:
        is_struct = isinstance(column.dataType, StructType)
        if "." in column.name and (prefix or is_struct):
            continue
        if isinstance(column.dataType, StructType):
            yield from _flattened(column.dataType, f"{prefix}{column.name}.")
        else:
            yield prefix + column.name, column.dataType


def _first_rows_as_text(table: Table, names: list[str]) -> pd.DataFrame:
    """Collect these columns of the first well-formed rows as text, from which their roles are guessed."""
    # Encoding in Spark replaces any bytes that are not UTF-8, which Arrow would refuse as text. The columns
    # come from no setting, so the setting's name for messages is "".
    encoded = [F.encode(table.column(setting="", sql=name).cast("string"), "UTF-8") for name in names]
    rows = to_arrow(table.frame.where(~table.malformed).select(*encoded).limit(_SAMPLED_ROWS))
    texts = {
        name: column.cast("string").to_pandas() for name, column in zip(names, rows.columns, strict=True)
    }
    return pd.DataFrame(texts, index=range(len(rows)))
