import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recs_core.numerics.arrow import as_csr, as_lists, as_matrix, csr_lists
from recs_core.numerics.sparse import from_scipy
from recs_core.spark.spooled_tables import read_spooled


def stored(folder, matrix, file_count=1):
    indices, values = csr_lists(from_scipy(matrix))
    ids = pa.array([f"item {row}" for row in range(len(matrix))], pa.string())
    table = pa.table({"item": ids, "vector": as_lists(matrix), "indices": indices, "values": values})
    (folder / "table").mkdir()
    (folder / "table/_SUCCESS").touch()
    stops = np.linspace(0, len(table), file_count + 1).astype(int)
    for part in range(file_count):
        pq.write_table(table[stops[part] : stops[part + 1]], folder / f"table/part-{part}.parquet")
    return table


def random_matrix(shape):
    return np.random.default_rng(0).integers(3, size=shape).astype(np.float32)


@pytest.mark.parametrize(("shape", "file_count"), [((9000, 3), 1), ((7, 3), 3), ((0, 3), 1), ((7, 0), 1)])
def test_a_table_comes_back_as_it_was_written(tmp_path, shape, file_count):
    table = stored(tmp_path, random_matrix(shape), file_count)
    assert read_spooled(tmp_path / "table", str(tmp_path)).equals(table)


def test_a_slice_of_the_table_gives_its_own_rows(tmp_path):
    matrix = random_matrix((20, 4))
    stored(tmp_path, matrix)
    rows = read_spooled(tmp_path / "table", str(tmp_path))[5:9]
    np.testing.assert_array_equal(as_matrix(rows["vector"]), matrix[5:9])
    np.testing.assert_array_equal(as_csr(rows["indices"], rows["values"], 4).scipy().toarray(), matrix[5:9])


def test_the_matrices_stay_on_disk_and_count_as_writable(tmp_path):
    matrix = random_matrix((5000, 200))
    stored(tmp_path, matrix)
    arrow_bytes_before = pa.total_allocated_bytes()
    tracemalloc.start()
    table = read_spooled(tmp_path / "table", str(tmp_path))
    dense = as_matrix(table["vector"])
    graph = as_csr(table["indices"], table["values"], 200)
    numpy_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert numpy_bytes + pa.total_allocated_bytes() - arrow_bytes_before < matrix.nbytes / 4
    assert all(array.flags.writeable for array in (dense, graph.indices, graph.values))
    np.testing.assert_array_equal(dense, matrix)
