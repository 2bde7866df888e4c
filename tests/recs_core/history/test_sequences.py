import pytest

from tests.support.store_machine import Machine


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 2])
def test_any_order_of_steps_and_kills_keeps_the_events_of_the_model(spark, tmp_path, monkeypatch, seed):
    Machine(spark, tmp_path, seed, monkeypatch).run(steps=2)
