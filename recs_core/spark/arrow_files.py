"""Files through Arrow, for a client without a JVM. It uses the client's own credentials."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from pyarrow import fs

from recs_core.spark.filesystem import FileSystem, Status

_S3_SCHEMES = ("s3", "s3a", "s3n")
_REMOTE_URI = re.compile(r"(?!file:)(?P<scheme>\w+)://(?P<authority>[^/]*)(?P<path>.*)")
_FILE_SCHEME = re.compile("^file:(//(?=/))?")  # The start of both file:/a and file:///a, up to /a.
_ALTERNATIVES = re.compile(r"\{(?P<choices>[^{}]*)\}")  # The innermost {a,b} of a glob.
_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True)
class ArrowFiles(FileSystem):
    """One of Arrow's filesystems. Arrow takes paths and not URIs, so each call swaps one root for the other.

    The URI s3a://shop/out/a, with the `uri_root` s3a://shop and the `arrow_root` shop, is Arrow's shop/out/a.
    """

    files: fs.FileSystem
    uri_root: str
    arrow_root: str

    @staticmethod
    def of(path_or_uri: str) -> tuple["ArrowFiles", str]:
        """Return the filesystem that a path lies on, and the path as a full URI.

        A client of Spark Connect has no Hadoop, so it reaches files through Arrow. Arrow takes paths and not
        URIs, so the filesystem keeps both roots: the URI's, such as s3a://shop, and Arrow's own, such as
        shop.
        """
        remote = _REMOTE_URI.fullmatch(path_or_uri)
        if not remote:
            local_path = os.path.abspath(_FILE_SCHEME.sub("", path_or_uri))
            return ArrowFiles(fs.LocalFileSystem(), "file:", ""), f"file:{local_path}"

        uri_root = f"{remote['scheme']}://{remote['authority']}"
        if remote["scheme"] in _S3_SCHEMES:
            # From a URI, Arrow would ask AWS for the bucket's region, whichever endpoint is set.
            endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
            files = fs.S3FileSystem(endpoint_override=endpoint)
            arrow_root = remote["authority"]
        else:
            files, arrow_root = fs.FileSystem.from_uri(uri_root)
        uri = uri_root + os.path.normpath(remote["path"] or "/")
        return ArrowFiles(files, uri_root, arrow_root.rstrip("/")), uri

    def status(self, uri: str) -> Status | None:
        """Describe a file or a folder, or return None if it does not exist."""
        info = self.files.get_file_info(self._arrow_path(uri))
        if info.type == fs.FileType.NotFound:
            return None
        return self._to_status(info)

    def children(self, uri: str) -> Iterator[Status]:
        """List what lies directly in a folder. A missing folder is empty, and a file lists itself."""
        status = self.status(uri)
        if status is None:
            return iter([])
        if status.is_file:
            return iter([status])
        infos = self.files.get_file_info(fs.FileSelector(self._arrow_path(uri), allow_not_found=True))
        children = [self._to_status(info) for info in infos if info.type != fs.FileType.NotFound]
        return iter(sorted(children))

    def matches(self, glob: str) -> Iterator[Status]:
        """List the files and folders that match a glob in Hadoop's syntax, since Arrow has no globs.

        Braces such as `{a,b}` are expanded first, and then the wildcards `*`, `?` and `[a-c]`.
        """
        alternatives = _ALTERNATIVES.search(glob)
        if alternatives:
            before = glob[: alternatives.start()]
            after = glob[alternatives.end() :]
            for choice in alternatives["choices"].split(","):
                yield from self.matches(before + choice + after)
        elif _WILDCARD.search(glob):
            yield from self._matches_of_wildcards(glob)
        elif status := self.status(glob):
            yield status

    def head(self, uri: str, size: int) -> bytes:
        """Read the first `size` bytes of a file, decompressed if its name has an ending such as `.gz`."""
        with self.files.open_input_stream(self._arrow_path(uri)) as stream:
            return stream.read(size)

    def tail(self, uri: str, size: int) -> bytes:
        """Read the last `size` bytes of a file as it is stored, such as a Parquet file's footer."""
        with self.files.open_input_file(self._arrow_path(uri)) as file:
            file.seek(max(file.size() - size, 0))
            return file.read()

    def read(self, uri: str) -> bytes:
        """Read a whole file as it is stored, with no decompression."""
        with self.files.open_input_stream(self._arrow_path(uri), compression=None) as stream:
            return stream.readall()

    def write(self, uri: str, content: bytes) -> None:
        """Create or overwrite a file, and make its folders."""
        self._make_parent(uri)
        with self.files.open_output_stream(self._arrow_path(uri), compression=None) as stream:
            stream.write(content)

    def rename_over(self, draft: str, uri: str) -> None:
        """Rename the file `draft` to `uri`, replacing any file there, in one step if the store can."""
        self.files.move(self._arrow_path(draft), self._arrow_path(uri))

    def delete(self, uri: str) -> None:
        """Delete a file or a whole folder, if it exists."""
        with suppress(FileNotFoundError):  # Another job may be deleting the same path.
            status = self.status(uri)
            if status is None:
                return
            if status.is_file:
                self.files.delete_file(self._arrow_path(uri))
            else:
                self.files.delete_dir(self._arrow_path(uri))

    def download(self, folder: str, local: Path) -> None:
        """Copy a stored folder to the path `local` on this machine, which must not exist yet."""
        local.mkdir()
        fs.copy_files(self._arrow_path(folder), str(local), self.files, fs.LocalFileSystem())

    def upload(self, local: Path, uri: str) -> None:
        """Copy one file from this machine to `uri`, and make its folders."""
        self._make_parent(uri)
        fs.copy_files(str(local), self._arrow_path(uri), fs.LocalFileSystem(), self.files)

    def _matches_of_wildcards(self, glob: str) -> Iterator[Status]:
        """Expand a glob without braces: find the parent folders, and then match the last name in each."""
        parent_glob, _, name_pattern = glob.rpartition("/")
        if parent_glob == self.uri_root:
            parent_glob += "/"
        name_pattern = name_pattern.replace("[^", "[!")  # Hadoop's negation, as fnmatch spells it.
        for parent in self.matches(parent_glob):
            if parent.is_file:
                continue
            for child in self.children(parent.uri):
                if fnmatchcase(child.name, name_pattern):
                    yield child

    def _make_parent(self, uri: str) -> None:
        """On a local disk, create the folder in which the file `uri` is about to be written."""
        if self.files.type_name == "local":  # An object store needs no folders.
            self.files.create_dir(os.path.dirname(self._arrow_path(uri)))

    def _arrow_path(self, uri: str) -> str:
        """Turn a URI into the path that Arrow takes, such as s3a://shop/out/a into shop/out/a."""
        return self.arrow_root + uri.removeprefix(self.uri_root)

    def _to_status(self, info: fs.FileInfo) -> Status:
        """Turn Arrow's description of a file into ours, which has a full URI and a time in seconds."""
        uri = self.uri_root + info.path.removeprefix(self.arrow_root)
        modified = (info.mtime_ns or 0) / 1e9  # An object store's folders have no time.
        return Status(uri, info.is_file, modified)
