"""How jobs that share a folder know of each other. It needs only files that can be created and listed.

    .leases/<id>              rewritten every minute while its job lives
    .leases/<id>.turn         the job is in a section that one job enters at a time
    .leases/<id>.uses.<name>  the job is writing or reading the entry of that name

A lease is dead once it has been silent for ten minutes. On its own machine it is known to be dead at once,
since the system frees the lock that the job held on a temporary file.
"""

import fcntl
import random
import tempfile
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from py4j.protocol import Py4JError

from recs_core.console import log
from recs_core.errors import InputError, first_line
from recs_core.spark.storage import Location

_BEAT_SECONDS, _SILENT_SECONDS = 60, 600
_PATIENT_TRIES = 60


class Lease:
    def __init__(self, home: Location) -> None:
        self._folder, self._id = home / ".leases", uuid.uuid4().hex
        self._file = self._folder / self._id

    def use(self, names: Iterable[str]) -> None:
        for name in names:
            (self._folder / f"{self._id}.uses.{name}").write_text("")

    def used_by_others(self) -> set[str]:
        return {claim.removeprefix("uses.") for claim in self._claims_of_others()}

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Each job announces itself and then looks, so of two that overlap, at least one sees the other."""
        flag, tries = self._folder / f"{self._id}.turn", 0
        try:
            flag.write_text("")
            while "turn" in self._claims_of_others():
                flag.delete()
                if (tries := tries + 1) == _PATIENT_TRIES:
                    log.info(f"Waiting for another job in {self._folder}. A dead one lapses in ten minutes.")
                time.sleep(random.uniform(0, 0.5))
                flag.write_text("")
            yield
        finally:
            flag.delete()

    def _claims_of_others(self) -> set[str]:
        """Those of the living. The files of the dead are removed on the way."""
        files = self._folder.modification_times()
        if self._id not in files:
            raise RuntimeError(f"This job was silent for too long, and lost its lease on {self._folder}.")
        others = {name.partition(".")[0] for name in files} - {self._id}
        # Both times are by the store's clock, so the machines' clocks need not agree.
        silent = {other for other in others if files[self._id] - files.get(other, 0) > _SILENT_SECONDS}
        dead = {other for other in others if other in silent or _died_here(other)}
        # A listing may miss a file that is created during it.
        dead -= {other for other in dead - files.keys() if (self._folder / other).exists()}
        for other in dead:
            self._remove(other)
        return {name.partition(".")[2] for name in files if name.partition(".")[0] in others - dead}

    def _remove(self, owner: str) -> None:
        for name in sorted(self._folder.modification_times()):
            if name.startswith(owner):
                (self._folder / name).delete()
        with suppress(OSError):
            _witness(owner).unlink()

    def _beat(self, ended: threading.Event) -> None:
        while not ended.wait(_BEAT_SECONDS):
            with suppress(Py4JError):  # The next beat may get through.
                if self._file.exists():
                    self._file.write_text("")


@contextmanager
def leased(home: Location, setting: str) -> Iterator[Lease]:
    """Jobs take their leases first, so that a path that cannot be written fails before the work."""
    lease, ended = Lease(home), threading.Event()
    heart = threading.Thread(target=lease._beat, args=(ended,), daemon=True)
    with _witness(lease._id).open("w") as witness:
        fcntl.flock(witness, fcntl.LOCK_EX)
        heart.start()
        try:
            try:
                lease._file.write_text("")
            except Py4JError as error:
                raise InputError(f"Cannot write to {setting} at {home}: {first_line(error)}") from None
            yield lease
        finally:
            ended.set()
            heart.join()
            with suppress(Py4JError, OSError):  # Then the next job does it.
                lease._remove(lease._id)


def _witness(owner: str) -> Path:
    return Path(tempfile.gettempdir(), f"fire-spark-lease-{owner}")


def _died_here(owner: str) -> bool:
    try:
        with _witness(owner).open() as witness:
            fcntl.flock(witness, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:  # It is locked, or it is on another machine.
        return False
    return True
