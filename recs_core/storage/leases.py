"""How jobs that share a folder know of each other. It needs only files that can be created and listed.

    .leases/<id>              the heartbeat, which is rewritten every minute while its job lives
    .leases/<id>.turn         a claim: the job is in a critical section, which one job enters at a time
    .leases/<id>.uses.<name>  a claim: the job is writing or reading the entry of that name

A lease is dead once its heartbeat is ten minutes old. On the job's own machine a death is known at once:
the job holds a lock on a temporary file, and the system frees that lock when the process ends.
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
from recs_core.errors import InputError, StoreError, first_line
from recs_core.spark.gateway import STORE_ERRORS
from recs_core.storage.layout import LEASES, is_in_an_entry
from recs_core.storage.location import Location

EVERYTHING = "everything"  # Claimed as an entry's name by a job that only reads, and may open any entry.

_HEARTBEAT_SECONDS = 60
_EXPIRY_SECONDS = 600
_TRIES_BEFORE_LOGGING = 60
_MAX_PAUSE_SECONDS = 0.5
_TURN = "turn"
_USES = "uses."
_LEASE_FILE = re.compile(r"[0-9a-f]{32}(\.turn|\.uses\..+)?")


class Lease:
    """One job's presence in a shared folder, and its claims there."""

    def __init__(self, shared_folder: Location) -> None:
        self._id = uuid.uuid4().hex
        self._shared_folder = shared_folder
        self._lease_folder = shared_folder / LEASES
        self._heartbeat_file = self._lease_folder / self._id

    @contextmanager
    def held(self, setting: str) -> Iterator["Lease"]:
        """Hold the lease inside the `with`, by keeping a heartbeat file fresh in the shared folder.

        `setting` is what error messages call that folder, such as "output.path". A job takes its lease first,
        so that a path that cannot be written fails early.
        """
        if is_in_an_entry(self._shared_folder.uri):
            raise InputError(
                f"{setting} lies in a run or a batch, and would be deleted with it: {self._shared_folder}"
            )
        with _lock_file(self._id).open("w") as lock_file:
            # The system frees this local lock if the process dies. Other jobs on this machine then know of
            # the death at once, and need not wait for the heartbeat to age.
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            try:
                with self._renewing_heartbeat():
                    self._write_first_heartbeat(setting)
                    yield self
            finally:
                with suppress(*STORE_ERRORS):  # If the store fails here, the next job deletes the files.
                    self._delete_files_of(self._id)

    def use(self, names: Iterable[str]) -> None:
        """Claim the entries of these names, so that no other job deletes them while this lease is held."""
        for name in names:
            self._claim_file(_USES + name).write_text("")

    def used_by_others(self) -> set[str]:
        """Return the names of the entries that other living jobs have claimed, perhaps with `EVERYTHING`.

        A claim is a file `<lease id>.uses.<name>`. The name `EVERYTHING` stands for all entries.
        """
        return {claim.removeprefix(_USES) for claim in self._claims_of_others() if claim.startswith(_USES)}

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Run the `with` block as a critical section, waiting until no other job in the folder is in one.

        Each job writes its claim and only then looks for others. So of two jobs, at least one sees the other.
        That job withdraws its claim, and tries again after a random pause.
        """
        claim_file = self._claim_file(_TURN)
        failed_tries = 0
        try:
            claim_file.write_text("")
            while _TURN in self._claims_of_others():
                claim_file.delete()
                failed_tries += 1
                if failed_tries == _TRIES_BEFORE_LOGGING:
                    log.info(
                        f"Waiting for another job in {self._lease_folder}. A dead one lapses in ten minutes."
                    )
                time.sleep(random.uniform(0, _MAX_PAUSE_SECONDS))
                claim_file.write_text("")
            yield
        finally:
            claim_file.delete()

    def _claim_file(self, claim: str) -> Location:
        """Return the file whose existence tells other jobs of a claim: "turn", or "uses.<entry name>"."""
        return self._lease_folder / f"{self._id}.{claim}"

    def _claims_of_others(self) -> set[str]:
        """Return the claims of other living jobs. Also deletes the files of dead jobs.

        A lease has a heartbeat file `<id>`, and a file `<id>.<claim>` for each claim: "turn" while its job is
        in the critical section, and "uses.<name>" for each entry that it holds.
        """
        file_times = self._file_times()
        # Another job has taken this one for dead, and deleted its heartbeat.
        if self._id not in file_times:
            raise RuntimeError(
                f"This job was silent for too long, and lost its lease on {self._lease_folder}."
            )

        claims_by_lease: dict[str, set[str]] = {}
        for file_name in file_times:
            lease_id, _, claim = file_name.partition(".")  # A heartbeat gives an empty claim.
            if lease_id != self._id:
                claims_by_lease.setdefault(lease_id, set()).add(claim)

        living_claims = set()
        for lease_id, claims in claims_by_lease.items():
            if self._is_dead(lease_id, file_times):
                self._delete_files_of(lease_id)
            else:
                living_claims |= claims
        return living_claims

    def _is_dead(self, lease_id: str, file_times: dict[str, float]) -> bool:
        """Return whether another lease's job has ended, so that its claims no longer count.

        `file_times` says when each lease file was last written. A heartbeat's file is named by its lease's
        id.
        """
        if lease_id not in file_times:
            # A listing may miss a file that is created during it, so look for the heartbeat once more.
            return not (self._lease_folder / lease_id).exists()
        # Both times are by the store's clock, so the machines' clocks need not agree.
        heartbeat_age = file_times[self._id] - file_times[lease_id]
        return heartbeat_age > _EXPIRY_SECONDS or _died_on_this_machine(lease_id)

    def _file_times(self) -> dict[str, float]:
        """Return when each heartbeat and claim of any job was last written, by the file's name."""
        times = self._lease_folder.modification_times()
        return {name: modified for name, modified in times.items() if _LEASE_FILE.fullmatch(name)}

    def _delete_files_of(self, lease_id: str) -> None:
        """Delete a lease's heartbeat, then its claims, and its lock file if that is on this machine."""
        # The heartbeat's name is the bare id, so it sorts before the claims `<id>.<claim>`.
        for name in sorted(self._file_times()):
            if name.startswith(lease_id):
                (self._lease_folder / name).delete()
        with suppress(OSError):
            _lock_file(lease_id).unlink()

    def _write_first_heartbeat(self, setting: str) -> None:
        """Create the heartbeat file. On a failure, name the config's key for the shared folder, `setting`."""
        try:
            self._heartbeat_file.write_text("")
        except STORE_ERRORS as error:
            raise StoreError(
                f"Cannot write to {setting} at {self._shared_folder}: {first_line(error)}"
            ) from None

    @contextmanager
    def _renewing_heartbeat(self) -> Iterator[None]:
        """Have a thread rewrite the heartbeat at intervals, until the `with` block ends."""
        ended = threading.Event()

        def renew_until_ended() -> None:
            while not ended.wait(_HEARTBEAT_SECONDS):
                with suppress(*STORE_ERRORS):  # The next try may get through.
                    # A lease that another job has deleted as dead must stay lost, since its claims are gone.
                    if self._heartbeat_file.exists():
                        self._heartbeat_file.write_text("")

        thread = threading.Thread(target=renew_until_ended, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()


def _lock_file(lease_id: str) -> Path:
    """Return the local file that a lease's job keeps locked for as long as the job lives."""
    return Path(tempfile.gettempdir(), f"fire-spark-lease-{lease_id}")


def _died_on_this_machine(lease_id: str) -> bool:
    """Return whether a lease's lock file is on this machine, with no process holding the lock."""
    try:
        with _lock_file(lease_id).open() as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:  # The job holds the lock, or the file is on another machine.
        return False
    return True
