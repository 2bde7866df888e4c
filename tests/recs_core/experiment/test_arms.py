import hashlib

import numpy as np
import pyarrow as pa
import pytest

from recs_core.config.lists import ExperimentSettings
from recs_core.experiment.arms import in_control_group

USERS = pa.array(range(1, 40_001))


def control_group(ids=USERS, control=0.05, name="spring"):
    return in_control_group(ids, ExperimentSettings(control=control, name=name))


def test_the_group_is_the_documented_hash_of_the_name_and_the_id():
    first_digits = [hashlib.sha256(f"spring:{user}".encode()).hexdigest()[:8] for user in range(1, 40_001)]

    assert control_group().tolist() == [int(digits, 16) < 0.05 * 2**32 for digits in first_digits]
    assert control_group().mean() == pytest.approx(0.05, abs=0.004)


def test_a_user_stays_in_their_group_however_the_id_is_written():
    padded = pa.array([f"{user:07}" for user in range(1, 40_001)])

    assert np.array_equal(control_group(padded), control_group())


def test_a_larger_group_holds_the_smaller_and_another_name_deals_anew():
    assert control_group(control=0.1)[control_group()].all()
    assert control_group(name="summer")[control_group()].mean() == pytest.approx(0.05, abs=0.02)


def test_a_visitor_without_an_id_is_in_no_control_group():
    assert not control_group(pa.nulls(50, pa.string()), control=0.5).any()
