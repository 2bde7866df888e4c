"""Files through Arrow, for a client without a JVM. It uses the client's own credentials."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs
from pyspark.sql.types import StructField

from recs_core.spark import gateway
from recs_core.spark.filesystem import FileSystem, Status

_S3 = ("s3", "s3a", "s3n")


@dataclass(frozen=True)
class ArrowFiles(FileSystem):
    """One of Arrow's filesystems. A URI is `root` and then a path, which for Arrow follows `inner_root`."""

    files: fs.FileSystem
    root: str
    inner_root: str

    @staticmethod
    def of(text: str) -> tuple["ArrowFiles", str]:
        remote = re.fullmatch(r"(?!file:)(\w+)://([^/]*)(.*)", text)
        if not remote:
            path = os.path.abspath(re.sub("^file:(//(?=/))?", "", text))
            return ArrowFiles(fs.LocalFileSystem(), "file:", ""), f"file:{path}"
        scheme, authority, path = remote.groups()
        root = f"{scheme}://{authority}"
        if scheme in _S3:
            # From a URI, Arrow would ask AWS for the bucket's region, whichever endpoint is set.
            endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
            files, inner_root = fs.S3FileSystem(endpoint_override=endpoint), authority
        else:
            files, inner_root = fs.FileSystem.from_uri(root)
        return ArrowFiles(files, root, inner_root.rstrip("/")), root + os.path.normpath(path or "/")

    def status(self, uri: str) -> Status | None:
        found = self.files.get_file_info(self._inner(uri))
        return None if found.type == fs.FileType.NotFound else self._status(found)

    def children(self, uri: str) -> Iterator[Status]:
        if (own := self.status(uri)) is None or own.is_file:
            return iter([own] if own else [])
        found = self.files.get_file_info(fs.FileSelector(self._inner(uri), allow_not_found=True))
        return iter(sorted(self._status(x) for x in found if x.type != fs.FileType.NotFound))

    def matches(self, glob: str) -> Iterator[Status]:
        if choice := re.search(r"\{([^{}]*)\}", glob):
            for one in choice[1].split(","):
                yield from self.matches(glob[: choice.start()] + one + glob[choice.end() :])
        elif not re.search(r"[*?[]", glob):
            yield from filter(None, [self.status(glob)])
        else:
            folder, _, pattern = glob.rpartition("/")
            for parent in self.matches(folder if folder != self.root else f"{folder}/"):
                for child in () if parent.is_file else self.children(parent.uri):
                    if fnmatchcase(child.uri.rpartition("/")[2], pattern.replace("[^", "[!")):
                        yield child

    def head(self, uri: str, size: int) -> bytes:
        with self.files.open_input_stream(self._inner(uri)) as stream:
            return stream.read(size)

    def read(self, uri: str) -> bytes:
        with self.files.open_input_stream(self._inner(uri), compression=None) as stream:
            return stream.readall()

    def write(self, uri: str, content: bytes) -> None:
        self._make_parent(uri)
        with self.files.open_output_stream(self._inner(uri), compression=None) as stream:
            stream.write(content)

    def rename_over(self, draft: str, uri: str) -> None:
        self.files.move(self._inner(draft), self._inner(uri))

    def delete(self, uri: str) -> None:
        with suppress(FileNotFoundError):
            if found := self.status(uri):
                (self.files.delete_file if found.is_file else self.files.delete_dir)(self._inner(uri))

    def download(self, folder: str, local: Path) -> None:
        local.mkdir()
        fs.copy_files(self._inner(folder), str(local), self.files, fs.LocalFileSystem())

    def upload(self, local: Path, uri: str) -> None:
        self._make_parent(uri)
        fs.copy_files(str(local), self._inner(uri), fs.LocalFileSystem(), self.files)

    def parquet_types(self, uri: str) -> dict[str, str]:
        def annotation(kind: pa.DataType) -> str:
            is_in_nanos = pa.types.is_timestamp(kind) and kind.unit == "ns"
            return f"TIMESTAMP(NANOS,{str(bool(kind.tz)).lower()})" if is_in_nanos else str(kind)

        return {field.name: annotation(field.type) for field in self._schema(uri)}

    def parquet_fields(self, uri: str) -> dict[str, StructField | None]:
        fields: dict[str, StructField | None] = {}
        for field in self._schema(uri):
            fields[field.name] = None
            with suppress(*gateway.SPARK_ERRORS):
                is_in_nanos = pa.types.is_timestamp(field.type) and field.type.unit == "ns"
                [found] = gateway.spark_schema(
                    pa.schema([field.with_type(pa.int64()) if is_in_nanos else field])
                )
                if not re.search(
                    r"\b(time|void|interval)\b|decimal256", f"{found.dataType.simpleString()} {field.type}"
                ):
                    fields[field.name] = found
        return fields

    def _schema(self, uri: str) -> pa.Schema:
        with self.files.open_input_file(self._inner(uri)) as file:
            # Spark's own INT96 times would otherwise pass for nanoseconds.
            return pq.ParquetFile(file, coerce_int96_timestamp_unit="us").schema_arrow

    def _make_parent(self, uri: str) -> None:
        if self.files.type_name == "local":  # An object store needs none.
            self.files.create_dir(os.path.dirname(self._inner(uri)))

    def _inner(self, uri: str) -> str:
        return self.inner_root + uri.removeprefix(self.root)

    def _status(self, found: fs.FileInfo) -> Status:
        return Status(
            self.root + found.path.removeprefix(self.inner_root), found.is_file, (found.mtime_ns or 0) / 1e9
        )
