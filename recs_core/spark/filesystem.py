"""What the product asks of a filesystem. Every path is a full URI, with nothing escaped."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pyspark.sql.types import StructField


class Status(NamedTuple):
    """A file or a folder."""

    uri: str
    is_file: bool
    modified: float  # In seconds, by the store's clock.


class FileSystem(ABC):
    """A call that fails raises one of `STORE_ERRORS`."""

    @abstractmethod
    def status(self, uri: str) -> Status | None: ...

    @abstractmethod
    def children(self, uri: str) -> Iterator[Status]:
        """List a folder. A missing one holds nothing."""

    @abstractmethod
    def matches(self, glob: str) -> Iterator[Status]: ...

    @abstractmethod
    def head(self, uri: str, size: int) -> bytes:
        """Read the start of a file, decompressing it if its name says so."""

    @abstractmethod
    def read(self, uri: str) -> bytes: ...

    @abstractmethod
    def write(self, uri: str, content: bytes) -> None:
        """Write a file, and make its folders."""

    @abstractmethod
    def rename_over(self, draft: str, uri: str) -> None: ...

    @abstractmethod
    def delete(self, uri: str) -> None:
        """Delete a file or a whole folder, if it is there."""

    @abstractmethod
    def download(self, folder: str, local: Path) -> None: ...

    @abstractmethod
    def upload(self, local: Path, uri: str) -> None:
        """Copy one file, and make its folders."""

    @abstractmethod
    def parquet_types(self, uri: str) -> dict[str, str]:
        """Read each column's logical type as Parquet's tools write it, such as `TIMESTAMP(NANOS,true)`."""

    @abstractmethod
    def parquet_fields(self, uri: str) -> dict[str, StructField | None]:
        """Read each column as Spark would, if it can."""
