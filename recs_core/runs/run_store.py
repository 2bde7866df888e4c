"""Publishing runs: the pointer moves last and never back by itself. Then come delivery and expiry."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from pyspark.sql import DataFrame, SparkSession

from recs_core.columns import ITEM, USER
from recs_core.config.periods import Period, to_datetime, to_microseconds
from recs_core.config.runs import OutputSettings
from recs_core.console import log
from recs_core.errors import InputError, suggestion
from recs_core.runs.reading import RUN_FORMAT, pointed_run
from recs_core.storage.entries import Entry, EntryFolder
from recs_core.storage.layout import POINTER, RUNS
from recs_core.storage.leases import Lease
from recs_core.storage.location import Location


@dataclass(frozen=True)
class RunStore:
    """The runs of one model or command, and the pointer to the latest."""

    home: Location
    lease: Lease
    keep_runs: int
    resting_since: Callable[[int], int]  # From a period's end, that of the first whose lists it leaves out.

    @property
    def entries(self) -> EntryFolder:
        return EntryFolder(self.home / RUNS, RUN_FORMAT, ("period", "period_end"))

    def latest(self) -> Entry | None:
        """Find the run that readers see, which we then hold."""
        with self.lease.turn():
            published = self._runs()[0][:1]
            self.lease.use(run.name for run in published)
        return next(iter(published), None)

    def predecessors(self, period: Period) -> tuple[Entry | None, Entry | None]:
        """Find the latest run up to this period, and the latest of an earlier one, which we then hold."""
        with self.lease.turn():
            published, _ = self._runs()
            end = _end(period)
            earlier = _before(published, end)
            self.lease.use([earlier.name] if earlier else [])
        return next((run for run in published if _order(run)[0] <= end), None), earlier

    def last_that(self, is_wanted: Callable[[Entry], bool]) -> Entry | None:
        """Find the latest such run, which we then hold."""
        with self.lease.turn():
            found = next(filter(is_wanted, self._runs()[0]), None)
            self.lease.use([found.name] if found else [])
        return found

    def resting_lists(self, period: Period) -> list[DataFrame]:
        """Open the lists that a run of this period must not repeat, whose runs we then hold."""
        if self.resting_since(period.end) == period.end:
            return []
        with self.lease.turn():
            runs = self._resting(self._runs()[0], _end(period))
            self.lease.use(run.name for run in runs)
        return [run.frame("recommendations").select(USER, ITEM) for run in runs]

    @contextmanager
    def publishing(self, period: Period, takes_over: bool = False) -> Iterator[Entry]:
        """Begin a run, which readers see once the block ends. If the block fails, nothing of it is left.

        One that `takes_over` from another shop replaces all of its runs, whatever their periods.
        """
        with self.entries.draft(self.lease, period.label) as run:
            run.manifest.update(period=period.label, period_end=_end(period))
            yield run
            with self.lease.turn():
                published, withdrawn = self._runs()
                for gone in withdrawn:  # First, or the new pointer would make them count again.
                    self.entries.retire(gone.name)
                run.commit()
                self._point_to(latest := run if takes_over else max([run, *published], key=_order))
                for gone in published if takes_over else ():  # No warm start or rollback may reach them.
                    self.entries.retire(gone.name)
        if latest is not run:
            log.info(f"{POINTER} stays at the later run {latest.folder}")

    def deliver(self, deliver: Callable[[Entry], None]) -> None:
        """Deliver the latest run. No lock is held, so if the pointer moves meanwhile, deliver again."""
        delivered = None
        while (latest := self.latest()) and latest.name != delivered:
            deliver(latest)
            delivered = latest.name

    def expire(self, spare: Entry) -> None:
        """Delete the runs past `keep_runs`, but for `spare` and those that warm starts and reruns need."""
        with self.lease.turn():
            published, _ = self._runs()
            warm_starts = [_before(published, _order(run)[0]) for run in (spare, published[0])]
            kept = {run.name for run in (spare, *warm_starts, *published[: self.keep_runs]) if run}
            for run in (spare, *published[: self.keep_runs]):
                kept |= {earlier.name for earlier in self._resting(published, _order(run)[0])}
            for run in published:
                if run.name not in kept:
                    self.entries.retire(run.name)
        self.entries.sweep(self.lease)

    def roll_back(self, name: str | None) -> Entry:
        """Point to the named run, or to the one before the latest."""
        with self.lease.turn():
            published, withdrawn = self._runs()
            by_name = {run.name: run for run in withdrawn + published}
            if name is None and len(published) < 2:
                raise InputError(f"{self.home} has no run before the latest one.")
            run = published[1] if name is None else by_name.get(name.rstrip("/").rpartition("/")[2])
            if run is None:
                raise InputError(f"{self.home} has no run {name!r}. {suggestion(str(name), by_name)}")
            self._point_to(run)
        return run

    def _runs(self) -> tuple[list[Entry], list[Entry]]:
        """List the runs from the pointer's backwards, and the later ones, left by a rollback or crash."""
        runs = [Entry(self.entries.folder / name, found) for name, found in self.entries.manifests().items()]
        runs.sort(key=_order, reverse=True)
        pointed = pointed_run(self.home)
        place = next((n for n, run in enumerate(runs) if f"{RUNS}/{run.name}" == pointed), 0)
        return runs[place:], runs[:place]

    def _resting(self, newest_first: list[Entry], end: str) -> list[Entry]:
        """Pick the last run of each period whose lists are left out of the period with this end."""
        since = to_datetime(self.resting_since(to_microseconds(datetime.fromisoformat(end)))).isoformat()
        by_period = {_order(run)[0]: run for run in reversed(newest_first) if since <= _order(run)[0] < end}
        return list(by_period.values())

    def _point_to(self, run: Entry) -> None:
        (self.home / POINTER).replace_json({"period": run.manifest["period"], "run": f"{RUNS}/{run.name}"})


@contextmanager
def open_runs(
    spark: SparkSession,
    output: OutputSettings,
    name: str,
    resting_since: Callable[[int], int] = lambda end: end,
) -> Iterator[RunStore]:
    home = Location.of(spark, output.path, "output.path") / name
    with Lease(home).held("output.path") as lease:
        runs = RunStore(home, lease, output.keep_runs, resting_since)
        runs.latest()  # Refuses what is damaged, and what a newer release wrote.
        runs.entries.sweep(lease)  # A disk that a dead job has filled must not stop this one.
        yield runs


def _end(period: Period) -> str:
    return to_datetime(period.end).isoformat()


def _order(run: Entry) -> tuple[str, str]:
    return run.manifest["period_end"], run.manifest["created"]


def _before(newest_first: list[Entry], end: str) -> Entry | None:
    return next((run for run in newest_first if _order(run)[0] < end), None)
