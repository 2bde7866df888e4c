import os
import tempfile

import pytest

from recs_core.spark.backend import Backend
from recs_core.spark.blocks import Blocks


def test_blocks_are_computed_again_after_uncaching(backend):
    offset = backend.broadcast(10)
    blocks = Blocks.from_values(backend, [1, 2]).map(lambda number: number + offset.value).cache("sums")
    assert blocks.collect() == [11, 12]
    backend.uncache()
    assert blocks.collect() == [11, 12]


def test_a_release_deletes_the_files_of_a_backend_and_its_children_only(spark, backend):
    other = backend.broadcast("other")
    with Backend(spark) as parent:
        own = parent.broadcast("own")
        childs = parent.child().broadcast("child's")
    assert not os.path.exists(childs.path)
    with pytest.raises(RuntimeError, match="has been closed"):
        _ = own.value
    assert other.value == "other"


@pytest.mark.classic
def test_a_stray_file_in_the_scratch_folder_fails_no_release(spark, backend):
    def scratch_folder(_):
        return [os.path.dirname(os.environ["SPARK_LOCAL_DIRS"].split(",")[0])]

    [[folder]] = Blocks.from_values(backend, [0]).map(scratch_folder).collect()
    with tempfile.NamedTemporaryFile(prefix="spark-", suffix=".pid", dir=folder), Backend(spark) as other:
        sent = other.broadcast("value")
        other.release()
        assert not os.path.exists(sent.path)
