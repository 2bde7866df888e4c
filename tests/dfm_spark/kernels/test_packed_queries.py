import numpy as np
import pytest

from dfm_spark.kernels.items import QueryBatch
from dfm_spark.kernels.packed_queries import (
    ReceivedQueries,
    RoundedTowers,
    entries_in_range,
    towers_for_range,
)
from recs_core.numerics import sparse


def towers(count):
    return np.random.default_rng(0).standard_normal((count, 65), np.float32)


@pytest.mark.parametrize("step_type", [np.int8, np.int16])
def test_a_vector_is_off_by_at_most_half_a_step_and_the_bias_is_exact(step_type):
    real = towers(50) * np.logspace(-20, 5, 50, dtype=np.float32)[:, None]
    real[0] = 0
    found = RoundedTowers.of(real, step_type).as_floats()
    half_steps = np.abs(real[:, :-1]).max(axis=1) / np.iinfo(step_type).max / 2
    assert (np.abs(found - real).max(axis=1) <= 1.01 * half_steps).all()
    np.testing.assert_array_equal(found[:, -1], real[:, -1])


def test_a_code_arrives_as_it_is():
    codes = np.sign(towers(50))
    np.testing.assert_array_equal(RoundedTowers.of(codes, np.int8).as_floats(), codes)


@pytest.mark.parametrize("items", [slice(0, 3), slice(3, 70_000), slice(70_000, 70_001)])
def test_a_range_gets_its_entries_with_their_towers(items):
    random = np.random.default_rng(0)
    rows = np.append(random.integers(40, size=200), np.zeros(300, int))
    columns = np.append(random.integers(6, size=200), random.integers(70_000, size=300))
    entries = sparse.from_entries(rows, columns, random.random(500), (50, 70_001))
    codes = np.sign(towers(50))

    rounded = RoundedTowers.of(codes, np.int8)
    [found] = ReceivedQueries([entries_in_range(entries, items), towers_for_range(entries, rounded, items)])

    expected = QueryBatch(entries, codes).for_items(items)
    np.testing.assert_array_equal(found.entries.scipy().toarray(), expected.entries.scipy().toarray())
    np.testing.assert_array_equal(found.towers, expected.towers)
