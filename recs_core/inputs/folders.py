"""Folders that Spark would read in part, or would read too much of, without a word."""

from urllib.parse import unquote, urlparse

from pyspark.sql import DataFrame

from recs_core.console import log
from recs_core.errors import InputError
from recs_core.storage.layout import is_in_an_entry
from recs_core.storage.location import Location

# What marks the folder of a table whose own log says which of its files count.
_TABLE_FORMATS = {"_delta_log": "delta", ".hoodie": "hudi", "metadata": "iceberg"}


def managed_table(file: Location) -> tuple[str, Location] | None:
    """Find the format and the folder of the table that this data file belongs to, if there is one."""
    folder = file.parent
    while "=" in folder.name or folder.name.startswith(("_", ".")):
        folder = folder.parent
    for root in (folder, folder.parent) if folder.name in ("data", "metadata") else (folder,):
        for mark, form in _TABLE_FORMATS.items():
            names = (root / mark).modification_times()
            if any(name.endswith(".metadata.json") or form != "iceberg" for name in names):
                return form, root
    return None


def check_files(section: str, location: Location, frame: DataFrame) -> None:
    """Refuse a mix of a job's output with other files, and warn of subfolders that are not read."""
    read = {unquote(urlparse(uri).path) for uri in frame.inputFiles()}
    if 0 < len(own := sorted(filter(is_in_an_entry, read))) < len(read):
        raise InputError(
            f"{section}.path also covers what a job has written, such as {own[0]}. "
            "Narrow it, or move output.path and history.path out of it."
        )
    folders = {path.rpartition("/")[0] for path in read}
    for file in location.data_files(partitions=False):
        if not any(file.parent.uri.rstrip("/").endswith(folder) for folder in folders):
            log.warning(
                f"[{section}] leaves out the subfolders of {location}, with files such as {file.name}. "
                f"To read them too, set {section}.options.recursiveFileLookup = true."
            )
            return
