"""A night's run against a rebuild, for docs/performance.md: python benchmarks/night.py"""

import tempfile
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from commands import FIXED, ROOT, compile_kernels, measured, step_seconds
from logs import STANDARD, with_a_delivery
from tables import Rows, print_tables

_READING = ("append to history", "read events", "pack users")


def night() -> Rows:
    """Seconds on 30 million events and 1% more, with daily periods"""
    yield ["Model", "Run", "To store, read and pack", "All steps before the lists", "Whole command"]
    log = with_a_delivery(replace(STANDARD, events=30_300_000, users=600_000))
    compile_kernels()
    for model in ("fire", "dfm"):
        with tempfile.TemporaryDirectory() as kept, tempfile.TemporaryDirectory() as other:
            history = f"history.path={kept}/history"
            yield [model, "The whole log, with no history", *_seconds(model, f"{log}/*", other)]
            yield [model, "99% of it, into a new history", *_seconds(model, f"{log}/earlier", kept, history)]
            yield [
                model,
                "The night that adds the last 1%",
                *_seconds(model, f"{log}/delivery", kept, history),
            ]


def _seconds(model: str, events: str, output: str, *settings: str) -> list[int]:
    usual = f"events.path={events}", "events.time=time", "period.length=day", f"output.path={output}", FIXED
    cost = measured("spark-submit", ROOT / f"jobs/{model}_period.py", "--set", *usual, *settings)
    steps = step_seconds(Path(output, model))
    before_lists = list(takewhile(lambda name: name != "recommendations", steps))
    sums = (sum(steps.get(name, 0) for name in names) for names in (_READING, before_lists))
    return [round(seconds) for seconds in (*sums, cost.seconds)]


if __name__ == "__main__":
    print_tables(__doc__, night)
