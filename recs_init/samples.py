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
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.sources import format_of, open_table
from recs_core.inputs.table import Table
from recs_core.spark.runtimes import to_arrow
from recs_core.storage.location import Location
from recs_init.csv_layout import guess_csv_layout
from recs_init.draft import Draft

_SAMPLED_ROWS = 50_000
_FORMAT_BY_FIRST_BYTES = {b"PAR1": "parquet", b"ORC": "orc", b"{": "json", b"[": "json"}
_WORKBOOK_FIRST_BYTES = (b"PK\3\4", b"\xd0\xcf\x11\xe0")  # ZIP, which includes .xlsx; and .xls.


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


def read_sample(spark: SparkSession, path: str) -> Sample:
    """Guess how to open a file, folder or glob, and read what `recs-init` guesses its columns' roles from.

    That is the first rows as text, the element types of the array columns, and the count of all rows.
    """
    sample = _guess_source(spark, path)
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


def _guess_source(spark: SparkSession, path: str) -> Sample:
    """Guess the settings that open a path, such as its format and separator, from its first file.

    They are returned as the `source` of a sample whose rows are not read yet.
    """
    first_file = next(Location.of(spark, path).data_files(), None)
    if first_file is None:
        raise InputError(f"There is no file at {path}.")
    head = first_file.head()
    if head.startswith(_WORKBOOK_FIRST_BYTES):
        raise InputError(f"{path} is a workbook or an archive. Save it as CSV, or unpack it.")

    sample = Sample({"path": path})
    file_format = format_of(first_file.name)
    if file_format is None:
        file_format = _format_by_content(head)
        sample.source["format"] = file_format
    if file_format == "csv":
        default_separator = "\t" if ".tsv" in first_file.name.lower() else ","
        layout = guess_csv_layout(head, default_separator)
        sample.source |= layout.settings
        sample.comments |= layout.comments
    elif file_format == "json" and head.lstrip().startswith(b"["):  # One array, and not an object a line.
        sample.source["options"] = {"multiLine": True}
    return sample


def _format_by_content(head: bytes) -> str:
    """Guess a file's format from its first bytes, for when its name does not say. The fallback is CSV."""
    for first_bytes, file_format in _FORMAT_BY_FIRST_BYTES.items():
        if head.startswith(first_bytes):
            return file_format
    return "csv"


def _user_column_types(table: Table) -> dict[str, DataType]:
    """Return the types of the user's columns by name, with each struct replaced by its fields."""
    user_columns = set(table.names)
    schema = StructType([column for column in table.frame.schema if column.name in user_columns])
    return dict(_flattened(schema))


def _flattened(schema: StructType, prefix: str = "") -> Iterator[tuple[str, DataType]]:
    """Yield each column's name and type, with a struct's fields named like `user.id`.

    A nested field whose name needs backticks is skipped, since a setting could not name it plainly.
    """
    is_top_level = not prefix
    for column in schema:
        is_plain_name = column.name.isidentifier()
        if isinstance(column.dataType, StructType) and is_plain_name:
            yield from _flattened(column.dataType, f"{prefix}{column.name}.")
        elif is_top_level or is_plain_name:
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
