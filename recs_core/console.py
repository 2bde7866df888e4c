"""What a person sees of a job: a line per step, with its sizes and seconds."""

import logging
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pyspark.sql import SparkSession

from recs_core.spark.runtimes import runtime_of

log = logging.getLogger("recs")
_PROGRESS_SECONDS = 15
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _made_printable(record: logging.LogRecord) -> bool:
    record.msg = printable(str(record.msg))
    return True


log.addFilter(_made_printable)


@dataclass
class Step:
    """What a step reports beside its seconds."""

    summary: str = ""

    def sizes(self, **counts: int) -> None:
        self.summary = ", ".join(
            f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count
        )


@dataclass
class StepTimer:
    """The timer of one run's steps."""

    spark: SparkSession
    level: int = logging.INFO
    seconds: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def step(self, name: str, quiet: bool = False) -> Iterator[Step]:
        step, started, finished = Step(), time.perf_counter(), threading.Event()
        watcher = threading.Thread(target=self._show_progress, args=(name, started, finished), daemon=True)
        watcher.start()
        try:
            with runtime_of(self.spark).naming_jobs(name):
                yield step
        finally:
            finished.set()
            watcher.join()
        elapsed = time.perf_counter() - started
        self.seconds[name] = round(self.seconds.get(name, 0) + elapsed, 2)
        log.log(
            logging.DEBUG if quiet else self.level, f"{name:<22}{elapsed:7.1f} s  {step.summary}".rstrip()
        )

    def _show_progress(self, name: str, started: float, finished: threading.Event) -> None:
        while not finished.wait(_PROGRESS_SECONDS):
            done, total = runtime_of(self.spark).task_progress()
            tasks = f"{done} of {total} tasks" if total else "working"
            log.log(self.level, f"  … {name:<18}{time.perf_counter() - started:7.0f} s  {tasks}")
