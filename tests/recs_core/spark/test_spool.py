import numpy as np
import pytest

from recs_core.numerics.sparse import from_scipy
from recs_core.spark import spool


@pytest.mark.parametrize("shape", [(7, 3), (0, 3), (7, 0)])
def test_rows_come_back_whole_and_writable_and_leave_no_file(tmp_path, shape):
    matrix = np.random.default_rng(0).integers(3, size=shape).astype(np.float32)
    parts = np.split(matrix, [0, 2, 2])
    dense, rows = spool.concatenated(tmp_path, parts), spool.stacked(tmp_path, map(from_scipy, parts))
    np.testing.assert_array_equal(dense, matrix, strict=True)
    np.testing.assert_array_equal(rows.scipy().toarray(), matrix, strict=True)
    assert dense.flags.writeable
    assert not list(tmp_path.iterdir())
