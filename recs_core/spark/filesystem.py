"""What the product asks of a filesystem. Every path is a full URI, with nothing escaped."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Status(NamedTuple):
    """What a listing says of a file or a folder."""

    uri: str
    is_file: bool
    modified: float  # In seconds since 1970, by the store's clock.

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]


class FileSystem(ABC):
    """A store of files, such as a local disk, HDFS or S3. A call that fails raises one of `STORE_ERRORS`."""

    @abstractmethod
    def status(self, uri: str) -> Status | None:
        """Describe a file or a folder, or return None if it does not exist."""

    @abstractmethod
    def children(self, uri: str) -> Iterator[Status]:
        """List what lies directly in a folder. A missing folder is empty, and a file lists itself."""

    @abstractmethod
    def matches(self, glob: str) -> Iterator[Status]:
        """List the files and folders that match a glob in Hadoop's syntax: `*`, `?`, `[^a-c]` and `{a,b}`."""

    @abstractmethod
    def head(self, uri: str, size: int) -> bytes:
        """Read the first `size` bytes of a file, decompressed if its name has an ending such as `.gz`."""

    @abstractmethod
    def tail(self, uri: str, size: int) -> bytes:
        """Read the last `size` bytes of a file as it is stored, or all of a shorter file."""

    @abstractmethod
    def read(self, uri: str) -> bytes:
        """Read a whole file as it is stored."""

    @abstractmethod
    def write(self, uri: str, content: bytes) -> None:
        """Create or overwrite a file, and make its folders."""

    @abstractmethod
    def rename_over(self, draft: str, uri: str) -> None:
        """Rename the file `draft` to `uri`, replacing any file there, in one step if the store can."""

    @abstractmethod
    def delete(self, uri: str) -> None:
        """Delete a file or a whole folder, if it exists."""

    @abstractmethod
    def download(self, folder: str, local: Path) -> None:
        """Copy a folder to the path `local` on this machine, which must not exist yet."""

    @abstractmethod
    def upload(self, local: Path, uri: str) -> None:
        """Copy one file from this machine to `uri`, and make its folders."""
