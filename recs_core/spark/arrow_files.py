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
        """Return the filesystem that a path lies on, and the path as a full URI."""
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
        info = self.files.get_file_info(self._arrow_path(uri))
        if info.type == fs.FileType.NotFound:
            return None
        return self._to_status(info)

    def children(self, uri: str) -> Iterator[Status]:
        status = self.status(uri)
        if status is None:
            return iter([])
        if status.is_file:
            return iter([status])
        infos = self.files.get_file_info(fs.FileSelector(self._arrow_path(uri), allow_not_found=True))
        children = [self._to_status(info) for info in infos if info.type != fs.FileType.NotFound]
        return iter(sorted(children))

    def matches(self, glob: str) -> Iterator[Status]:
        """Expand a glob as Hadoop would, since Arrow has no globs."""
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
        with self.files.open_input_stream(self._arrow_path(uri)) as stream:
            return stream.read(size)

    def tail(self, uri: str, size: int) -> bytes:
        with self.files.open_input_file(self._arrow_path(uri)) as file:
            file.seek(max(file.size() - size, 0))
            return file.read()

    def read(self, uri: str) -> bytes:
        with self.files.open_input_stream(self._arrow_path(uri), compression=None) as stream:
            return stream.readall()

    def write(self, uri: str, content: bytes) -> None:
        self._make_parent(uri)
        with self.files.open_output_stream(self._arrow_path(uri), compression=None) as stream:
            stream.write(content)

    def rename_over(self, draft: str, uri: str) -> None:
        self.files.move(self._arrow_path(draft), self._arrow_path(uri))

    def delete(self, uri: str) -> None:
        with suppress(FileNotFoundError):  # Another job may be deleting the same path.
            status = self.status(uri)
            if status is None:
                return
            if status.is_file:
                self.files.delete_file(self._arrow_path(uri))
            else:
                self.files.delete_dir(self._arrow_path(uri))

    def download(self, folder: str, local: Path) -> None:
        local.mkdir()
        fs.copy_files(self._arrow_path(folder), str(local), self.files, fs.LocalFileSystem())

    def upload(self, local: Path, uri: str) -> None:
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
        if self.files.type_name == "local":  # An object store needs no folders.
            self.files.create_dir(os.path.dirname(self._arrow_path(uri)))

    def _arrow_path(self, uri: str) -> str:
        return self.arrow_root + uri.removeprefix(self.uri_root)

    def _to_status(self, info: fs.FileInfo) -> Status:
        uri = self.uri_root + info.path.removeprefix(self.arrow_root)
        modified = (info.mtime_ns or 0) / 1e9  # An object store's folders have no time.
        return Status(uri, info.is_file, modified)
