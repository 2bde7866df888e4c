import tracemalloc

from recs_core.engine.messages import from_cells, to_cells


def test_a_value_that_was_sent_takes_no_more_memory():
    value = bytes(5_000_000)
    assert list(from_cells(to_cells(value, 0, 3))) == [value]
    tracemalloc.start()
    cells = len(list(to_cells(value, 0, 3)))
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert cells > 1
    assert kept < len(value) / 10
