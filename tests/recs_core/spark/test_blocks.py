import os
import time

import numpy as np
import pytest
from pyspark.sql import functions as F

from recs_core.spark import blocks
from recs_core.spark.blocks import Blocks
from recs_core.spark.messages import partition_addresses
from recs_core.spark.totals import Totals


@pytest.mark.parametrize("parts", [1, 7, 200])
def test_addresses_are_where_spark_sends_them(spark, parts):
    addresses = spark.range(1).select(F.explode(F.lit(partition_addresses(parts))).alias("address"))
    assert [row[0] for row in addresses.select(F.pmod(F.hash("address"), F.lit(parts))).collect()] == [
        *range(parts)
    ]


def test_messages_arrive_at_their_part_in_the_senders_order(spark, backend):
    parts = Blocks.from_values(backend, ["a", "b", "c"])
    letters = parts.shuffle(3, lambda name: [(2, name), (0, name.upper())]).map(list)
    assert parts.zip(letters).collect() == [("a", [*"ABC"]), ("b", None), ("c", [*"abc"])]


def test_zips_nest_and_keep_the_parts_of_a_cache_apart(backend):
    lower, upper = Blocks.from_values(backend, ["a", "b"]).cache_parts("letters", lambda x: (x, x.upper()), 2)
    found = upper.zip(lower.zip(upper.map(len)), lower.numbered()).numbered().collect()
    assert found == [(0, ("A", ("a", 1), (0, "a"))), (1, ("B", ("b", 1), (1, "b")))]


def test_no_rows_at_all_meet_no_block(spark, backend):
    parts, nobody = (
        Blocks.from_rows(backend, spark.range(9), "id", 3).cache("ids"),
        spark.range(9).where("id > 9"),
    )
    assert parts.only_blocks_of(nobody, "id").with_rows(nobody, "id", None).collect() == []
    assert [len(rows) for _, rows in parts.with_rows(nobody, "id", None).collect()] == [0] * 3


def test_rows_meet_the_part_that_has_their_key_or_an_absent_one(spark, backend):
    parts = Blocks.from_rows(backend, spark.range(2), "id", 5).map(lambda rows: set(rows["id"].to_pylist()))
    met = [
        (keys, set(rows["id"].to_pylist()))
        for keys, rows in parts.with_rows(spark.range(30), "id", set()).collect()
    ]
    assert [keys for keys, _ in met] == [asked & {0, 1} for _, asked in met]
    assert sum(len(asked) for _, asked in met) == 30


def test_rows_find_their_parts_after_a_shuffle_by_the_same_key(spark, backend):
    usual = spark.conf.get("spark.sql.shuffle.partitions")
    spark.conf.set("spark.sql.shuffle.partitions", "3")
    try:
        keys = spark.range(60).select((F.col("id") % 30).alias("key")).distinct()
        parts = Blocks.from_rows(backend, keys, "key", 3).numbered().collect()
    finally:
        spark.conf.set("spark.sql.shuffle.partitions", usual)
    found = {key: number for number, rows in parts for key in rows["key"].to_pylist()}
    assert found == dict(map(tuple, keys.select("key", F.pmod(F.hash("key"), F.lit(3))).collect()))


def test_null_lists_arrive_empty(spark, backend):
    rows = spark.createDataFrame([(1, ["a"]), (2, None)], "key int, names array<string>")
    [part] = Blocks.from_rows(backend, rows, "key", 1).collect()
    assert part.sort_by("key")["names"].to_pylist() == [["a"], []]


def test_a_value_larger_than_a_cell_arrives_whole(spark, backend):
    parts = Blocks.from_values(backend, [300_000, 200_000]).map(np.arange)
    [received] = parts.shuffle(1, lambda numbers: [(0, numbers), (0, -numbers)]).map(list).collect()
    assert [(len(x), x[-1]) for x in received] == [
        (n, sign * (n - 1)) for n in (300_000, 200_000) for sign in (1, -1)
    ]


def test_a_part_can_go_through_its_messages_twice(spark, backend):
    received = Blocks.from_values(backend, ["a", "b", "c"]).shuffle(
        2, lambda name: enumerate([name, name.upper()])
    )
    assert received.map(lambda mail: "".join([*mail, *mail])).collect() == ["abcabc", "ABCABC"]


def test_cached_messages_alternate_with_those_of_each_later_shuffle(backend):
    senders = Blocks.from_values(backend, ["a", "b", "c"])
    cached = senders.shuffle(2, lambda name: enumerate([name, name.upper()])).cache_messages("letters")
    for mark in "!?":
        later = senders.shuffle(2, lambda name, mark=mark: enumerate([mark, name * 500_000]))
        received = cached.alternating_with(later).map(lambda mail: "".join(text[-1] for text in mail))
        assert received.numbered().collect() == [(0, f"a{mark}b{mark}c{mark}"), (1, "AaBbCc")]


def test_a_large_sum_is_added_on_the_executors(spark, backend, monkeypatch):
    monkeypatch.setattr(blocks, "RESULT_BYTES", 200)
    monkeypatch.setattr(blocks, "_JOB_BYTES", 200)
    monkeypatch.setattr(blocks, "_PIECE_BYTES", 100)
    monkeypatch.setattr(blocks, "_RANGE_BYTES", 70)
    arrays = list(np.random.default_rng(0).integers(9, size=(3, 10, 3)) * (np.arange(10) % 3)[:, None])
    np.testing.assert_array_equal(Blocks.from_values(backend, arrays).sum((10, 3)), sum(arrays))


@pytest.mark.parametrize("result_bytes", [100, 10_000])
def test_several_totals_are_combined_each_in_its_own_way(backend, monkeypatch, result_bytes):
    monkeypatch.setattr(blocks, "RESULT_BYTES", result_bytes)
    arrays = np.random.default_rng(0).integers(9, size=(3, 10, 3))
    by_block = [(Totals.of(array), Totals.of(array[:, 0], np.maximum)) for array in arrays]

    sums, maxima = Blocks.from_values(backend, by_block).reduce_each([(10, 3), (10,)])

    np.testing.assert_array_equal(sums, arrays.sum(axis=0))
    np.testing.assert_array_equal(maxima, arrays[:, :, 0].max(axis=0))


def test_computed_blocks_are_not_computed_again(backend):
    times = Blocks.from_values(backend, [0]).map(lambda _: time.time()).cache("times").computed()
    after_computing = time.time()
    assert times.collect()[0] < after_computing


@pytest.mark.classic
def test_large_uneven_values_come_back_whole_and_in_order_by_small_jobs(spark, backend, monkeypatch):
    monkeypatch.setattr(blocks, "_JOB_BYTES", 4_000_000)
    monkeypatch.setattr(blocks, "_PIECE_BYTES", 2_000_000)
    spark.sparkContext.setJobGroup("pieces", "")
    lengths = [10, 2_000_000, 0, 100_000]

    values = Blocks.from_values(backend, lengths).map(np.arange).collect(8 * sum(lengths))

    for length, value in zip(lengths, values, strict=True):
        np.testing.assert_array_equal(value, np.arange(length))
    assert len(spark.sparkContext.statusTracker().getJobIdsForGroup("pieces")) >= 8


@pytest.mark.slow
def test_more_than_the_heap_holds_can_be_collected_in_turns(backend):
    heap = backend.spark._jvm.Runtime.getRuntime().maxMemory()
    halves = Blocks.from_values(backend, [0, 1]).map(
        lambda seed: np.random.default_rng(seed).bytes(heap // 12)
    )
    assert sum(len(half) for _ in range(6) for half in halves.collect(heap)) == heap // 12 * 12


@pytest.mark.classic
def test_a_worker_serves_the_next_task_even_if_a_block_needs_only_its_first_row(backend):
    process_ids = Blocks.from_values(backend, [None]).map(lambda _: os.getpid())
    # Idle workers take turns, so a worker comes back once all the others have had a task.
    seen = set()
    for _ in range(20):
        [process_id] = process_ids.collect()
        if process_id in seen:
            return
        seen.add(process_id)
    pytest.fail("Every task had a new worker.")
