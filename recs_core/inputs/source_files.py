"""The files at a table's path, in groups of like files.

Spark takes one file's columns for those of all, and would read a differing file wrongly or as nulls. So each
group is opened on its own, and `merging.py` joins the groups by their columns' names.
"""

import re
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, TypeVar
from urllib.parse import unquote, urlparse

from pyspark.sql import DataFrame
from pyspark.sql.types import StringType, StructField, StructType

from recs_core.config.sources import Source
from recs_core.errors import InputError
from recs_core.inputs.folders import is_in_date_folders, refuse_mix_with_job_output, refuse_unread_subfolders
from recs_core.spark.runtimes import analysed
from recs_core.storage.location import Location

Key = TypeVar("Key", bound=Hashable)

_RECURSIVE = "recursivefilelookup"
_PARTITION = re.compile(r"/([^/=]+)=([^/]*)(?=/)")
_NUMBER = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?[dDfF]?")  # As Java reads one.
_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d*")


@dataclass(frozen=True)
class FileGroup:
    """Files that one of Spark's readers can open together."""

    example: Location
    paths: list[str]  # As Spark's readers take them.
    options: dict[str, Any]  # Of the reader, with lower-cased keys.
    text_partitions: set[str]  # The partition columns that must stay text.

    def load(self, file_format: str, schema: StructType | None = None, **options: Any) -> DataFrame:
        """Open the files, with these further `options`. Without a `schema`, Spark infers one."""
        reader = self.example.spark.read.format(file_format).options(**(self.options | options))
        frame = analysed((reader if schema is None else reader.schema(schema)).load(self.paths))
        if self.text_partitions.isdisjoint(frame.columns):
            return frame
        fields = [
            StructField(field.name, StringType()) if field.name in self.text_partitions else field
            for field in frame.schema
        ]
        return reader.schema(StructType(fields)).load(self.paths)


@dataclass(frozen=True)
class SourceFiles:
    """The files that a table's path stands for."""

    location: Location
    options: dict[str, Any]  # Of the reader, with lower-cased keys.
    files: list[Location]

    @staticmethod
    def at(location: Location, section: str, source: Source) -> "SourceFiles":
        """List the files that Spark reads at a location, and refuse a folder with more of them elsewhere."""
        options = {key.lower(): value for key, value in source.options.items()}
        paths = _paths_that_spark_reads(location, options)
        if not paths and _RECURSIVE not in options and is_in_date_folders(location):
            options[_RECURSIVE] = True
            paths = _paths_that_spark_reads(location, options)
        refuse_mix_with_job_output(section, paths)
        if _RECURSIVE not in options:
            refuse_unread_subfolders(section, location, paths)
        if not paths:
            raise InputError(f"{section}.path matches no file: {location}")
        return SourceFiles(location, options, [location.with_path(path) for path in paths])

    def describe_each(self, describe: Callable[[Location], Key]) -> list[Key]:
        """Call a function on each file, several at a time, since on an object store each takes a request."""
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(describe, self.files))

    def as_one_group(self) -> FileGroup:
        """Return all the files as one group, which Spark opens by the user's own path."""
        return FileGroup(self.files[0], [self.location.address], self.options, self._text_partitions())

    def grouped_by(self, keys: list[Key | None]) -> dict[Key | None, FileGroup]:
        """Group the files by their keys. A file without one, such as an empty file, joins the first group."""
        first_key = next((key for key in keys if key is not None), None)
        files_by_key: dict[Key | None, list[Location]] = {}
        for file, key in zip(self.files, keys, strict=True):
            files_by_key.setdefault(first_key if key is None else key, []).append(file)

        if len(files_by_key) == 1:
            return {first_key: replace(self.as_one_group(), example=self.files[keys.index(first_key)])}
        text_partitions = self._text_partitions()
        # A path that is no glob is the base, from which Spark finds the partition columns.
        base = {"basepath": self.location.uri} if self.location.exists() else {}
        return {
            key: FileGroup(
                example=self.files[keys.index(key)],
                paths=[file.escaped_uri for file in files],
                options=base | self.options,
                text_partitions=text_partitions,
            )
            for key, files in files_by_key.items()
        }

    def _text_partitions(self) -> set[str]:
        """Name the partition columns with a value that would change as a number, as that of `store=07`."""
        return {
            name
            for file in self.files
            for name, value in _PARTITION.findall(file.uri)
            if _NUMBER.fullmatch(value) and not _PLAIN_INTEGER.fullmatch(value)
        }


def _paths_that_spark_reads(location: Location, options: dict[str, Any]) -> list[str]:
    """List the files that Spark reads under these options, as sorted paths without a scheme or a host."""
    listing = location.spark.read.format("binaryFile").options(**options).load(location.address)
    paths = (unquote(urlparse(uri).path) for uri in listing.inputFiles())
    # Spark also lists Parquet's summaries, which hold no rows.
    return sorted(path for path in paths if not path.endswith(("/_metadata", "/_common_metadata")))
