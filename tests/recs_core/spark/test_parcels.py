import tracemalloc

from recs_core.spark.parcels import unwrap, wrap


def test_a_value_that_was_sent_takes_no_more_memory():
    value = bytes(5_000_000)
    assert unwrap(wrap(value, 0, 3)) == {3: [value]}
    tracemalloc.start()
    cells = len(list(wrap(value, 0, 3)))
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert cells > 1
    assert kept < len(value) / 10
