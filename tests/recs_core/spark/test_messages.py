import tracemalloc

from recs_core.spark.messages import cell_bytes, from_cells, to_cells


def test_on_spark_3_a_full_batch_of_cells_is_small():
    value, size = bytes(range(256)) * 4000, cell_bytes("3.5.6", 10_000)
    batches = list(to_cells(value, 0, 3, size))
    assert max(len(cell.as_py()) for batch in batches for cell in batch["payload"]) * 10_000 < 20e6
    assert list(from_cells(batches)) == [value]


def test_a_value_that_was_sent_takes_no_more_memory():
    value = bytes(5_000_000)
    assert list(from_cells(to_cells(value, 0, 3))) == [value]
    tracemalloc.start()
    cells = len(list(to_cells(value, 0, 3)))
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert cells > 1
    assert kept < len(value) / 10
