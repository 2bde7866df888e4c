"""Telling a folder with the files of one table from a folder with several tables."""

import re

from pyspark.sql import SparkSession

from recs_core.storage.location import Location
from recs_init.samples import Sample, read_sample

_MAX_TABLES = 8
_NO_TABLE = re.compile(r"(?i)^(readme|licen[cs]e)|\.(md|pdf|html|toml|py)$")
# What differs among the files or subfolders of one table: a number, a UUID, or a partition's value.
_VARYING_PART = re.compile(r"=.*|[0-9a-f]{8}(-[0-9a-f]+){4}|\d+")


def read_samples(spark: SparkSession, path: str, encoding: str | None) -> list[Sample]:
    """Sample each table at a path: one, unless the files of a folder differ in most of their columns."""
    names = _names_of_possible_tables(Location.of(spark, path))
    samples = [read_sample(spark, f"{path.rstrip('/')}/{name}", encoding) for name in names]
    column_sets = [set(sample.cells) for sample in samples]
    if column_sets and len(set.intersection(*column_sets)) <= len(set.union(*column_sets)) / 2:
        return samples
    return [read_sample(spark, path, encoding)]


def _names_of_possible_tables(folder: Location) -> list[str]:
    """List a folder's files and subfolders, or none if their names or number say that it is one table."""
    if not folder.exists():  # A glob.
        return []
    inside = f"{folder.uri.rstrip('/')}/"
    paths = [file.uri.removeprefix(inside) for file in folder.data_files()]
    names = sorted({path.partition("/")[0] for path in paths})
    names = [name for name in names if not _NO_TABLE.search(name)]
    kinds_of_name = {_VARYING_PART.sub("", name) for name in names}
    return names if len(kinds_of_name) > 1 and len(names) <= _MAX_TABLES else []
