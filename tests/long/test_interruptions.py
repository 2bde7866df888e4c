"""Longer sequences of the stores' state machine: make test-faults"""

from tests.support.store_machine import Machine


def test_no_interruption_loses_an_event(spark, tmp_path, monkeypatch):
    machines = []
    for seed in range(10, 12):
        machines.append(Machine(spark, tmp_path / str(seed), seed, monkeypatch))
        machines[-1].run(steps=14)
    assert sum(machine.interruptions for machine in machines) >= 1000
