"""Checks of folders from which Spark would silently read too few files, or too many."""

from typing import NamedTuple
from urllib.parse import unquote, urlparse

from pyspark.sql import DataFrame

from recs_core.console import log
from recs_core.errors import InputError
from recs_core.storage.layout import is_in_an_entry
from recs_core.storage.location import Location


class ManagedTable(NamedTuple):
    """A Delta, Hudi or Iceberg table. Its metadata says which of the files in its folder are current."""

    format: str
    root: Location


def find_managed_table(file: Location) -> ManagedTable | None:
    """Return the Delta, Hudi or Iceberg table that a data file belongs to, or None for a plain file.

    Such a table's files also hold deleted rows, so they must not be read as plain Parquet.
    """
    folder = file.parent
    while _is_partition_or_hidden(folder):
        folder = folder.parent
    possible_roots = [folder]
    if folder.name in ("data", "metadata"):  # Iceberg keeps its files one level below its root.
        possible_roots.append(folder.parent)

    for root in possible_roots:
        if _names_in(root / "_delta_log"):
            return ManagedTable("delta", root)
        if _names_in(root / ".hoodie"):
            return ManagedTable("hudi", root)
        if any(name.endswith(".metadata.json") for name in _names_in(root / "metadata")):
            return ManagedTable("iceberg", root)
    return None


def check_input_files(section: str, location: Location, frame: DataFrame) -> None:
    """Check which files Spark found for `frame`, which was opened from `location`.

    It is an error if they mix the user's files with our jobs' output, and a warning if subfolders are unread.
    """
    paths = {unquote(urlparse(uri).path) for uri in frame.inputFiles()}
    _refuse_mix_with_job_output(section, paths)
    _warn_of_unread_subfolders(section, location, paths)


def _refuse_mix_with_job_output(section: str, paths: set[str]) -> None:
    """Refuse input files of which only some lie in a run or a history batch that one of our jobs wrote.

    Such a path covers our output by accident. A job's output alone is a valid input.
    """
    written_by_jobs = sorted(filter(is_in_an_entry, paths))
    if 0 < len(written_by_jobs) < len(paths):
        raise InputError(
            f"{section}.path also covers what a job has written, such as {written_by_jobs[0]}. "
            "Narrow it, or move output.path and history.path out of it."
        )


def _warn_of_unread_subfolders(section: str, location: Location, read_paths: set[str]) -> None:
    """Warn once if `location` has data files in a folder from which Spark reads none.

    `read_paths` are the files that Spark found. By default it enters only partition folders, such as `day=5`.
    """
    read_folders = tuple({path.rpartition("/")[0] for path in read_paths})
    for file in location.data_files(partitions=False):
        # The folders are bare paths, and the URI also has a scheme and a host before its path.
        is_read = file.parent.uri.rstrip("/").endswith(read_folders)
        if not is_read:
            log.warning(
                f"[{section}] leaves out the subfolders of {location}, with files such as {file.name}. "
                f"To read them too, set {section}.options.recursiveFileLookup = true."
            )
            return


def _is_partition_or_hidden(folder: Location) -> bool:
    """Say whether a folder is named like `day=5` or `_delta_log`, and so may lie inside a table's root."""
    return "=" in folder.name or folder.name.startswith(("_", "."))


def _names_in(folder: Location) -> list[str]:
    """List the names in a folder. A missing folder has none."""
    return list(folder.modification_times())
