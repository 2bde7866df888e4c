"""Checks of folders from which Spark would silently read too few files, or too many."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from recs_core.errors import InputError, Remedy
from recs_core.storage.layout import is_in_an_entry
from recs_core.storage.location import Location

_DATE_FOLDER = re.compile(r"\d[\dT_-]*")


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


def is_in_date_folders(location: Location) -> bool:
    """Say whether all files at a location are in folders named like 2024, 03 or 2024-03-05."""
    return all(_DATE_FOLDER.fullmatch(file.parent.name) for file in location.data_files())


def refuse_mix_with_job_output(section: str, paths: list[str]) -> None:
    """Refuse input files of which only some lie in a run or a history batch that one of our jobs wrote.

    Such a path covers our output by accident. A job's output alone is a valid input.
    """
    written_by_jobs = sorted(filter(is_in_an_entry, paths))
    if 0 < len(written_by_jobs) < len(paths):
        raise InputError(
            f"{section}.path also covers what a job has written, such as {written_by_jobs[0]}. "
            "Narrow it, or move output.path and history.path out of it."
        )


def refuse_unread_subfolders(section: str, location: Location, read_paths: list[str]) -> None:
    """Refuse a `location` that has files like the table's in a folder from which Spark reads none.

    They may be more of the table or an archive of it, and only the user knows which. `read_paths` are the
    files that Spark found. By default it enters only partition folders, such as `day=5`.
    """
    read_folders = tuple({path.rpartition("/")[0] for path in read_paths})
    read_kinds = {_kind_of_file(path) for path in read_paths}
    for file in location.data_files(partitions=False):
        # The folders are bare paths, and the URI also has a scheme and a host before its path.
        is_read = file.parent.uri.rstrip("/").endswith(read_folders)
        is_like_the_table = not read_kinds or _kind_of_file(file.name) in read_kinds
        if is_like_the_table and not is_read:
            read_them = Remedy(f"{section}.options.recursiveFileLookup", True)
            skip_them = Remedy(f"{section}.options.recursiveFileLookup", False)
            raise InputError(
                f"{location} has subfolders with more files for [{section}], such as {file}. "
                f"To read them too, set {read_them}. To leave them out, set {skip_them}.",
                [read_them, skip_them],
            )


def _kind_of_file(path: str) -> str:
    """Return a file's extension, before any that says how it is compressed: ".csv" for `Sales.CSV.gz`."""
    return PurePosixPath(re.sub(r"\.(gz|bz2|zst)$", "", path.lower())).suffix


def _is_partition_or_hidden(folder: Location) -> bool:
    """Say whether a folder is named like `day=5` or `_delta_log`, and so may lie inside a table's root."""
    return "=" in folder.name or folder.name.startswith(("_", "."))


def _names_in(folder: Location) -> list[str]:
    """List the names in a folder. A missing folder has none."""
    return list(folder.modification_times())
