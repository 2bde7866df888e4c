"""How jobs that share a folder know of each other. It needs only files that can be created and listed.

    .leases/<id>              rewritten every minute while its job lives
    .leases/<id>.turn         the job is in a section that one job enters at a time
    .leases/<id>.uses.<name>  the job is writing or reading the entry of that name

A lease is dead once it has been silent for ten minutes. On its own machine it is known to be dead at once,
since the system frees the lock that the job held on a temporary file.
"""

import fcntl
import random
import re
import tempfile
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from recs_core.console import log
from recs_core.errors import InputError, first_line
from recs_core.spark.gateway import STORE_ERRORS
from recs_core.storage.layout import LEASES, is_in_an_entry
from recs_core.storage.location import Location

EVERYTHING = "everything"  # As an entry's name: a job that only reads may open any entry, now or later.
_BEAT_SECONDS, _SILENT_SECONDS = 60, 600
_PATIENT_TRIES = 60
_LEASE_FILE = re.compile(r"[0-9a-f]{32}(\.turn|\.uses\..+)?")


class Lease:
    """A job's claim on a shared folder."""

    def __init__(self, home: Location) -> None:
        self._home, self._id = home, uuid.uuid4().hex
        self._folder = home / LEASES
        self._file = self._folder / self._id

    @contextmanager
    def held(self, setting: str) -> Iterator["Lease"]:
        """Hold the lease. A job takes it first, so that a path that cannot be written fails early."""
        if is_in_an_entry(self._home.uri):
            raise InputError(
                f"{setting} lies in a run or a batch, and would be deleted with it: {self._home}"
            )
        ended = threading.Event()
        heart = threading.Thread(target=self._beat, args=(ended,), daemon=True)
        with _witness(self._id).open("w") as witness:
            fcntl.flock(witness, fcntl.LOCK_EX)
            heart.start()
            try:
                try:
                    self._file.write_text("")
                except STORE_ERRORS as error:
                    raise InputError(
                        f"Cannot write to {setting} at {self._home}: {first_line(error)}"
                    ) from None
                yield self
            finally:
                ended.set()
                heart.join()
                with suppress(*STORE_ERRORS):  # Then the next job does it.
                    self._remove(self._id)

    def use(self, names: Iterable[str]) -> None:
        for name in names:
            (self._folder / f"{self._id}.uses.{name}").write_text("")

    def used_by_others(self) -> set[str]:
        return {
            claim.removeprefix("uses.") for claim in self._claims_of_others() if claim.startswith("uses.")
        }

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Enter a section alone. Each job announces itself and then looks, so of two, one sees the other."""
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
        """List the claims of the living jobs, and remove the files of the dead on the way."""
        files = self._files()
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

    def _files(self) -> dict[str, float]:
        return {
            name: x for name, x in self._folder.modification_times().items() if _LEASE_FILE.fullmatch(name)
        }

    def _remove(self, owner: str) -> None:
        for name in sorted(self._files()):
            if name.startswith(owner):
                (self._folder / name).delete()
        with suppress(OSError):
            _witness(owner).unlink()

    def _beat(self, ended: threading.Event) -> None:
        while not ended.wait(_BEAT_SECONDS):
            with suppress(*STORE_ERRORS):  # The next beat may get through.
                if self._file.exists():
                    self._file.write_text("")


def _witness(owner: str) -> Path:
    return Path(tempfile.gettempdir(), f"fire-spark-lease-{owner}")


def _died_here(owner: str) -> bool:
    try:
        with _witness(owner).open() as witness:
            fcntl.flock(witness, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:  # It is locked, or it is on another machine.
        return False
    return True
