"""A job's time, memory and shuffle by step, from its manifest and from Spark's event log."""

import json
import tempfile
from bisect import bisect
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from commands import Cost, job, step_seconds


class StepCost(NamedTuple):
    seconds: float
    python_mb: int  # From the step's first Spark job to the next step's.
    shuffle_mb: int  # As written, and so compressed.


def job_by_step(model: str, output: Path, *flags: str) -> tuple[Cost, dict[str, StepCost]]:
    with tempfile.TemporaryDirectory() as folder:
        logging = ["enabled=true", f"dir={folder}", "compress=false", "rolling.enabled=false"]
        cost = job(model, output, *flags, options=[f"--conf=spark.eventLog.{x}" for x in logging])
        [log] = Path(folder).glob("local-*")
        events = list(map(json.loads, log.read_text().splitlines()))
    starts, names, shuffled = [0.0], [""], Counter()
    for event in events:
        if event["Event"] == "SparkListenerJobStart":
            starts.append(event["Submission Time"] / 1000)
            names.append(event["Properties"].get("spark.job.description"))
        elif written := event.get("Task Metrics", {}).get("Shuffle Write Metrics"):
            shuffled[names[-1]] += written["Shuffle Bytes Written"]
    peaks = Counter()
    for moment, size in cost.python_samples.items():
        name = names[bisect(starts, moment) - 1]
        peaks[name] = max(peaks[name], size)
    steps = step_seconds(output / model).items()
    return cost, {name: StepCost(seconds, peaks[name], shuffled[name] >> 20) for name, seconds in steps}
