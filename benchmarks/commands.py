"""Whole commands, with their time and their peak memory."""

import json
import os
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil

ROOT = Path(__file__).parents[1]
FIXED = "ranker.enabled=false"  # For the tables that measure a model alone.
_NO_GUARD = "guard={events=0,users=0,lists=0,log=0,same_shop=false}"  # One folder takes runs of many logs.
TURNS = int(os.environ.get("TURNS", 3))  # Of each command, for a median. TURNS=1 gives a quick look.

Key = TypeVar("Key")


class Cost(NamedTuple):
    seconds: float
    jvm_mb: int
    driver_mb: int  # Of Python alone.
    disk_mb: int  # The most that the disk of the temporary folder has grown by.
    python_samples: dict[float, int]  # MB of the driver and the workers together, by the time of day.

    @property
    def python_mb(self) -> int:
        return max(self.python_samples.values())


def measured(*command: object) -> Cost:
    jvm_mb, driver_mb, samples, started = 0, 0, {}, time.perf_counter()
    disk_samples = [_disk_megabytes()]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # As Spark's and implicit's docs advise.
    with tempfile.TemporaryFile("w+") as said:
        process = psutil.Popen(list(map(str, command)), stdout=said, stderr=said, env=environment)
        while process.poll() is None:
            sizes = _megabytes(process)
            samples[time.time()] = sizes["driver"] + sizes["workers"]
            jvm_mb, driver_mb = max(jvm_mb, sizes["java"]), max(driver_mb, sizes["driver"])
            disk_samples.append(_disk_megabytes())
            with suppress(psutil.TimeoutExpired):
                process.wait(0.5)
        seconds = time.perf_counter() - started
        said.seek(0)
        if process.returncode:
            ending = "".join(line for line in said if not line.startswith("\tat "))[-5000:]
            raise subprocess.SubprocessError(f"{' '.join(map(str, command))} failed:\n{ending}")
    return Cost(seconds, jvm_mb, driver_mb, max(disk_samples) - disk_samples[0], samples)


def job(model: str, output: Path, *flags: str, options: Iterable[str] = ()) -> Cost:
    """From scratch, whatever `output` holds. The `options` are spark-submit's."""
    fresh = f"output.path={output}", f"{model}.warm_start=false", _NO_GUARD
    return measured("spark-submit", *options, ROOT / f"jobs/{model}_period.py", *flags, "--set", *fresh)


def nightly_job(model: str, output: Path, *settings: str) -> Cost:
    """As a schedule runs it: with the guard on, and free to update the latest run in `output`."""
    script = ROOT / f"jobs/{model}_period.py"
    return measured("spark-submit", script, "--set", "events.time=time", f"output.path={output}", *settings)


def median_costs(commands: dict[Key, Callable[[], Cost]]) -> dict[Key, Cost]:
    """Run the commands in turns, so that a slow spell of the machine hits all. Keep each one's median run."""
    turns = [{title: command() for title, command in commands.items()} for _ in range(TURNS)]
    medians = {}
    for title in commands:
        by_time = sorted((turn[title] for turn in turns), key=lambda cost: cost.seconds)
        medians[title] = by_time[TURNS // 2]
    return medians


@cache
def compile_kernels() -> None:
    """A machine does this once, so no timed run should."""
    with tempfile.TemporaryDirectory() as folder:
        for model in ("fire", "dfm"):
            job(model, Path(folder))


def latest_run(home: Path) -> Path:
    return home / json.loads((home / "latest.json").read_text())["run"]


def latest_manifest(home: Path) -> dict[str, Any]:
    return json.loads((latest_run(home) / "manifest.json").read_text())


def step_seconds(home: Path) -> dict[str, float]:
    return latest_manifest(home)["seconds"]


def _disk_megabytes() -> int:
    return psutil.disk_usage(tempfile.gettempdir()).used >> 20


def _megabytes(process: psutil.Process) -> Counter[str]:
    """Of Java and of Python, less the pages of files, which processes share and the system can take back."""
    sizes: Counter[str] = Counter()
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            # By name, which leaves out the JVM's forks: for a moment, each seems as large as the JVM.
            if (name := member.name().lower().rstrip("0123456789.")) in ("java", "python"):
                memory, is_worker = member.memory_info(), "pyspark.daemon" in member.cmdline()
                role = name if name == "java" else "workers" if is_worker else "driver"
                sizes[role] += (memory.rss - getattr(memory, "shared", 0)) >> 20
    return sizes
