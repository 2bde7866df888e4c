import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dfm_spark.kernels.delegates import best_delegate, code_moments, delegate_rows
from dfm_spark.kernels.rotation import best_rotation
from tests.support.tiny_dfm import BITS, best_agreement


@given(seed=st.integers(0, 999), count=st.integers(BITS + 1, 40), distinct=st.integers(1, 40))
def test_a_delegate_is_balanced_uncorrelated_and_nearest(seed, count, distinct):
    random = np.random.default_rng(seed)
    factors = random.choice(np.float32([-1, 1]), (distinct, BITS + 1))[
        random.integers(distinct, size=count + 1)
    ]
    factors[0] = 0  # An untrained feature takes no part.
    blocks = list(enumerate(np.array_split(factors, 3)))

    delegate = best_delegate(sum(code_moments(block, number) for number, block in blocks))
    rows = np.concatenate([delegate_rows(block, number, delegate) for number, block in blocks])

    np.testing.assert_allclose(rows.sum(axis=0), 0, atol=1e-2)
    np.testing.assert_allclose(rows.T @ rows, count * np.eye(BITS), atol=1e-2)
    assert np.sum(rows * factors[:, :-1]) == pytest.approx(best_agreement(factors.astype(float)), abs=1e-2)
    assert delegate.agreement == pytest.approx(best_agreement(factors.astype(float)), abs=1e-2)


def test_a_group_no_larger_than_its_bits_has_no_delegate():
    factors = np.random.default_rng(0).choice(np.float32([-1, 1]), (BITS, BITS + 1))
    assert not delegate_rows(factors, 0, best_delegate(code_moments(factors, 0))).any()


def test_the_rotation_undoes_a_turn_of_the_square():
    corners = np.float32([[1, 1], [1, -1], [-1, 1], [-1, -1]]) @ np.float32([[0.8, 0.6], [-0.6, 0.8]])
    np.testing.assert_allclose(
        np.abs(corners @ best_rotation(corners, np.arange(len(corners)), 0)), 1, atol=1e-5
    )
