"""Whole commands, with their time and their peak memory."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parents[1]


class Cost(NamedTuple):
    seconds: float
    jvm_mb: int
    python_mb: int  # Of the driver and the workers together.


def measured(*command: object) -> Cost:
    peaks, started = {True: 0, False: 0}, time.perf_counter()
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # As Spark's and implicit's docs advise.
    with tempfile.TemporaryFile("w+") as said:
        process = psutil.Popen(list(map(str, command)), stdout=said, stderr=said, env=environment)
        while process.poll() is None:
            for is_jvm, size in _memory(process).items():
                peaks[is_jvm] = max(peaks[is_jvm], size)
            with suppress(psutil.TimeoutExpired):
                process.wait(0.5)
        seconds = time.perf_counter() - started
        said.seek(0)
        if process.returncode:
            raise subprocess.SubprocessError(f"{' '.join(map(str, command))} failed:\n{said.read()[-3000:]}")
    return Cost(seconds, peaks[True] >> 20, peaks[False] >> 20)


def job(model: str, output: Path, *flags: str, options: Iterable[str] = ()) -> Cost:
    """From scratch, whatever `output` holds. The `options` are spark-submit's."""
    fresh = f"output.path={output}", f"{model}.warm_start=false", "guard={events=0,users=0}"
    return measured("spark-submit", *options, ROOT / f"jobs/{model}_period.py", *flags, "--set", *fresh)


def latest_run(home: Path) -> Path:
    return home / json.loads((home / "latest.json").read_text())["run"]


def step_seconds(home: Path) -> dict[str, float]:
    return json.loads((latest_run(home) / "manifest.json").read_text())["seconds"]


def _memory(process: psutil.Process) -> dict[bool, int]:
    """Less the pages of files, which processes share and the system can take back."""
    sizes = {True: 0, False: 0}
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            memory = member.memory_info()
            sizes[member.name() == "java"] += memory.rss - getattr(memory, "shared", 0)
    return sizes
