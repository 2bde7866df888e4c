"""Both filesystems on a local disk, and a pointer on a store whose rename deletes first."""

import gzip
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, product

import pyarrow as pa
import pytest

from recs_core.spark.arrow_files import ArrowFiles
from recs_core.spark.filesystem import Status
from recs_core.storage.location import Location
from tests.support.crashes import Died


@pytest.fixture(params=["Hadoop", "Arrow"])
def folder(request, spark, tmp_path):
    path = str(tmp_path / "a b%20ü")
    return Location.of(spark, path) if request.param == "Hadoop" else Location(spark, *ArrowFiles.of(path))


def test_files_are_written_listed_read_and_deleted(folder, tmp_path):
    assert (str(folder), folder.modification_times(), (folder / "x").read_json()) == (
        f"{tmp_path}/a b%20ü",
        {},
        None,
    )
    for value in (1, {"é": 2}):
        (folder / "x").replace_json(value)
    (folder / "t").write_table(table := pa.table({"a": [1]}))
    assert ((folder / "x").read_json(), (folder / "t").read_table()) == ({"é": 2}, table)
    assert sorted(folder.modification_times()) == ["t", "x"]
    folder.delete()
    assert (folder.exists(), folder.parent.exists(), folder.name) == (False, True, "a b%20ü")


@pytest.mark.parametrize(
    ("glob", "names"), [("", "abc"), ("*/?.gz", "ac"), ("d{1,3}/*", "ab"), ("d[^1]", "c")]
)
def test_a_glob_finds_the_data_files(folder, glob, names):
    for name in ("d1/a.gz", "d1/b", "d1/_SUCCESS", "d2/c.gz"):
        folder.files.write((folder / name).uri, gzip.compress(b"\nx,y\n") if "gz" in name else b"x,y")
    found = list((folder / glob if glob else folder).data_files())
    assert sorted(file.name[0] for file in found) == list(names)
    assert {file.head().split()[0] for file in found} == {b"x,y"}


@dataclass
class DeletingFirst:
    """A store as ABFS and WebHDFS are to Hadoop. It dies at a chosen change."""

    content: dict = field(default_factory=dict)
    changes_left: float = float("inf")

    def change(self, uri, content):
        if (left := self.changes_left) == 0:
            raise Died
        self.content, self.changes_left = self.content | {uri: content}, left - 1

    def status(self, uri):
        return None if self.content.get(uri) is None else Status(uri, True, 0)

    def read(self, uri):
        return self.content[uri]

    def write(self, uri, content):
        self.change(uri, b"")
        self.change(uri, content)

    def rename_over(self, draft, uri):
        self.change(uri, None)
        self.change(uri, self.content[draft])
        self.content[draft] = None


@pytest.mark.parametrize("scheme", ["abfss", "wasbs"])
def test_no_two_crashes_leave_a_reader_without_a_whole_pointer(scheme):
    for deaths in product(range(9), repeat=2):
        store = DeletingFirst()
        pointer, values = Location(None, store, f"{scheme}://shop@host/latest.json"), count(1)
        pointer.replace_json(last := next(values))
        for store.changes_left in deaths:
            with suppress(Died):
                pointer.replace_json(value := next(values))
                last = value
            assert last <= pointer.read_json() <= value
