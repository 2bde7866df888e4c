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
# Control characters other than tab and newline, and the marks that change the direction of text.
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Replace the characters that would control a terminal by their escape codes. Input data may hold any."""
    return _CONTROL_CHARACTER.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def _make_message_printable(record: logging.LogRecord) -> bool:
    """As a filter of the logger, escape each record's message, and let every record through."""
    record.msg = printable(str(record.msg))
    return True


log.addFilter(_make_message_printable)


@dataclass
class Step:
    """What a step reports beside its seconds."""

    summary: str = ""

    def sizes(self, **counts: int) -> None:
        """Set the summary from counts, leaving out zeros: `new_items=1200` reads "1,200 new items"."""
        phrases = [_counted(count, name.replace("_", " ")) for name, count in counts.items() if count]
        self.summary = ", ".join(phrases)


def _counted(count: int, plural: str) -> str:
    """Put a count before a regular English plural, such as "entries", or before its singular."""
    if count != 1:
        return f"{count:,} {plural}"
    singular = re.sub(r"(?<=ch|ss)es\b|s\b", "", plural.replace("ies", "y"))
    return f"1 {singular}"


@dataclass
class StepTimer:
    """Times the steps of one run, and logs a line for each."""

    spark: SparkSession
    level: int = logging.INFO
    seconds: dict[str, float] = field(default_factory=dict)  # By step name. Steps of one name add up.

    @contextmanager
    def step(self, name: str, quiet: bool = False) -> Iterator[Step]:
        """Time the `with` block as a step of a job, and log a line on success: at debug level if `quiet`.

        The block may set the yielded step's `summary`, which ends that line. Meanwhile progress is logged at
        intervals, and Spark's UI shows the block's jobs under `name`.
        """
        step = Step()
        started = time.perf_counter()
        with self._showing_progress(name, started), runtime_of(self.spark).naming_jobs(name):
            yield step
        elapsed = time.perf_counter() - started
        self.seconds[name] = round(self.seconds.get(name, 0) + elapsed, 2)
        level = logging.DEBUG if quiet else self.level
        log.log(level, f"{name:<22}{elapsed:7.1f} s  {step.summary}".rstrip())

    @contextmanager
    def _showing_progress(self, name: str, started: float) -> Iterator[None]:
        """Have a thread log the step's progress at intervals, until the `with` block ends."""
        finished = threading.Event()

        def log_until_finished() -> None:
            while not finished.wait(_PROGRESS_SECONDS):
                self._log_progress(name, elapsed=time.perf_counter() - started)

        thread = threading.Thread(target=log_until_finished, daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()

    def _log_progress(self, name: str, elapsed: float) -> None:
        """Log that the step `name` is still running, with its Spark tasks' progress if that is known."""
        finished_tasks, all_tasks = runtime_of(self.spark).task_progress()
        progress = f"{finished_tasks} of {all_tasks} tasks" if all_tasks > 0 else "working"
        log.log(self.level, f"  … {name:<18}{elapsed:7.0f} s  {progress}")
