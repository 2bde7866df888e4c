"""A model's runs, and the pointer to the latest. The pointer moves last, and only a rollback moves it back.

Runs are ordered by the end of their period, and then by when they were made. A run that replaces one of a
longer period takes that run's place in the order. The run that the pointer names and all before it are
*published*. Any after it are *withdrawn*: a rollback or a crash has left them there.

To *hold* a run is to claim it in this job's lease, so that no other job deletes its files until this job
ends.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import DataFrame, SparkSession

from recs_core.columns import ITEM, USER
from recs_core.config.periods import Period, parse_iso_time, to_datetime
from recs_core.config.runs import OutputSettings
from recs_core.console import log
from recs_core.errors import InputError, suggestion
from recs_core.rules.rest import NO_REST, RestWindow
from recs_core.runs.reading import latest_run_path
from recs_core.storage.entries import Entry, EntryFolder
from recs_core.storage.layout import POINTER, RUN_FORMAT, RUNS
from recs_core.storage.leases import Lease
from recs_core.storage.location import Location


class Predecessors(NamedTuple):
    """The published runs that come before a new run of some period."""

    latest: Entry | None  # The latest run of that period or an earlier one.
    of_earlier_period: Entry | None  # The latest run of an earlier period.


class _Listing(NamedTuple):
    """All runs in the folder, each list with its newest first."""

    published: list[Entry]  # The run that the pointer names, and the earlier ones.
    withdrawn: list[Entry]  # The later ones, left by a rollback or a crash.


@dataclass(frozen=True)
class RunStore:
    """The runs of one model or command, and the pointer to the latest."""

    home: Location
    lease: Lease
    keep_runs: int
    rest: RestWindow

    @property
    def entries(self) -> EntryFolder:
        """The runs as plain entries, with the format's version and the keys that their manifests need."""
        return EntryFolder(self.home / RUNS, RUN_FORMAT, ("period", "period_end"))

    def latest(self) -> Entry | None:
        """Return the run that readers see, if there is one, and hold it."""
        with self.lease.turn():
            # The published runs come newest first, from the one that the pointer names.
            run = next(iter(self._list_runs().published), None)
            self._hold(run)
        return run

    def find(self, name: str | None) -> Entry | None:
        """Return the run of this name, if it still exists, and hold it."""
        if name is None:
            return None
        with self.lease.turn():
            published, withdrawn = self._list_runs()
            run = next((run for run in published + withdrawn if run.name == name), None)
            self._hold(run)
        return run

    def latest_with_events_before(self, time: int) -> Entry | None:
        """Return the latest published run whose events were all before `time`, if any, and hold it.

        A new run's health figures check that run's lists against the events that came after it.
        """
        with self.lease.turn():
            published = self._list_runs().published
            run = next((run for run in published if latest_event_time(run) < time), None)
            self._hold(run)
        return run

    def predecessors(self, period: Period) -> Predecessors:
        """Find two published runs for a new run of `period`. Either is None if there is no such run.

        The first is the latest of this period or an earlier one, with which a backfill's counts are
        compared. The second is the latest of an earlier period, and is held for a warm start.
        """
        period_end = _iso_time(period.end)
        with self.lease.turn():
            published = self._list_runs().published
            of_earlier_period = _latest_ending_before(published, period_end)
            self._hold(of_earlier_period)
        latest = next((run for run in published if _period_end(run) <= period_end), None)
        return Predecessors(latest, of_earlier_period)

    def resting_lists(self, period: Period) -> list[DataFrame]:
        """Open the users and items of the lists that `output.rest_periods` excludes from a run of `period`.

        There is a frame for each earlier run, and those runs are held.
        """
        if self.rest.periods == 0:
            return []
        with self.lease.turn():
            runs = self._runs_in_rest_window(self._list_runs().published, _iso_time(period.end))
            self.lease.use(run.name for run in runs)
        return [run.frame("recommendations").select(USER, ITEM) for run in runs]

    @contextmanager
    def publishing(
        self, period: Period, replaced: Entry | None = None, replaces_all: bool = False
    ) -> Iterator[Entry]:
        """Yield a draft run, which readers see once the block ends. If the block fails, nothing is left.

        The run comes after `replaced` even if its own period ends earlier, as a week may end before its
        month. With `replaces_all`, it replaces every run in the folder, even those of later periods.
        """
        with self.entries.draft(self.lease, period.label) as run:
            run.manifest.update(period=period.label, period_end=_iso_time(period.end))
            if replaced is not None and _sorts_as(replaced) > _period_end(run):
                run.manifest["sorts_as"] = _sorts_as(replaced)
            yield run
            # The pointer does not move to a backfill: a run of an earlier period than the latest run's.
            latest = self._commit(run, replaces_all)
        if latest is not run:
            log.info(f"{POINTER} stays at the later run {latest.folder}")

    def hold_all(self) -> list[Entry]:
        """Return every run, the withdrawn ones too, and hold them."""
        with self.lease.turn():
            published, withdrawn = self._list_runs()
            self.lease.use(run.name for run in published + withdrawn)
        return published + withdrawn

    @contextmanager
    def amending(self, original: Entry) -> Iterator[Entry]:
        """Yield the draft of a run that takes the place of `original`, with its manifest and no tables yet.

        If another job has deleted or amended the original meanwhile, the draft is discarded.
        """
        with self.entries.draft(self.lease, original.manifest["period"]) as copy:
            amendment = {
                "amended": copy.manifest["created"],
                "first_name": original.manifest.get("first_name", original.name),
                "rows": {},
            }
            copy.manifest.update(original.manifest | amendment)
            yield copy
            with self.lease.turn():
                if original.name in self.entries.manifests():
                    copy.commit()
                    if latest_run_path(self.home) == _path_in_pointer(original):
                        self._point_to(copy)
                    self._retire([original])

    def follow_pointer(self) -> Iterator[Entry]:
        """Yield the latest run, and yield again whenever another job has moved the pointer meanwhile.

        This lets a slow export end on the latest run without locking other jobs out. Each run is held.
        """
        run = self.latest()
        while run is not None:
            yield run
            latest = self.latest()
            if latest is not None and latest.name == run.name:
                return
            run = latest

    def expire(self, spare: Entry) -> None:
        """Delete the published runs beyond the newest `output.keep_runs`, except those that are still needed.

        Needed are `spare`, the run that this job has just published, which may be of an old period, and the
        runs that a rerun would read for its warm start or its rest window.
        """
        with self.lease.turn():
            published = self._list_runs().published
            names_to_keep = self._names_to_keep(published, spare)
            self._retire([run for run in published if run.name not in names_to_keep])
        self.entries.sweep(self.lease)

    def rollback_target(self, name: str | None) -> Entry:
        """Return the named run, or without a name the run before the latest, and hold it."""
        with self.lease.turn():
            run = self._run_before_latest() if name is None else self._run_named(name)
            self._hold(run)
        return run

    def roll_back(self, name: str | None) -> Entry:
        """Point to the named run, or without a name to the run before the latest. Returns that run."""
        with self.lease.turn():
            run = self._run_before_latest() if name is None else self._run_named(name)
            self._point_to(run)
        return run

    def _commit(self, run: Entry, replaces_all: bool) -> Entry:
        """Commit a draft run and move the pointer. Returns the run that the pointer then names.

        That is the run of the latest period, so it is not `run` after a backfill. With `replaces_all`, as
        when the folder held another shop's runs, it is always `run`, and all others are retired.
        """
        with self.lease.turn():
            # Withdrawn runs are newer than the one that the pointer names: a rollback or a crash left them.
            published, withdrawn = self._list_runs()
            self._retire(withdrawn)  # These go first, or the new pointer would publish them again.
            run.commit()
            latest = run if replaces_all else max([run, *published], key=_run_order)
            self._point_to(latest)
            if replaces_all:  # No warm start or rollback may reach the replaced runs.
                self._retire(published)
        return latest

    def _list_runs(self) -> _Listing:
        """List the runs, newest first, split at the one that the pointer names.

        That run and the older ones are published. Newer ones are withdrawn: a rollback or a crash left them.
        If the pointer is missing or names none of the runs, all count as published.
        """
        manifests = self.entries.manifests()
        runs = [Entry(self.entries.folder / name, manifest) for name, manifest in manifests.items()]
        runs.sort(key=_run_order, reverse=True)
        paths = [_path_in_pointer(run) for run in runs]
        pointed_path = latest_run_path(self.home)
        pointed_index = paths.index(pointed_path) if pointed_path in paths else 0
        return _Listing(published=runs[pointed_index:], withdrawn=runs[:pointed_index])

    def _names_to_keep(self, published: list[Entry], spare: Entry) -> set[str]:
        """Name the runs that must not be deleted, of the `published` runs, which come newest first.

        Those are `spare`, which this job has just published, and the newest `keep_runs`. With them stay the
        runs in their rest windows, and the runs from which a rerun of `spare` or of the newest would start
        warm.
        """
        kept_runs = [spare, *published[: self.keep_runs]]
        names = {run.name for run in kept_runs}
        for run in kept_runs:
            names |= {resting.name for resting in self._runs_in_rest_window(published, _period_end(run))}
        newest = published[0]
        for run in (spare, newest):
            warm_start = _latest_ending_before(published, _period_end(run))
            if warm_start:
                names.add(warm_start.name)
        return names

    def _runs_in_rest_window(self, newest_first: list[Entry], period_end: str) -> list[Entry]:
        """Return the runs whose lists a run of the period that ends at `period_end` must not show again.

        The rest window is the `output.rest_periods` periods before that period. Of several runs of one
        period, only the newest counts. Ends of periods are ISO texts in UTC, which compare as their times do.
        """
        # The end of the window's first period. With no rest it equals `period_end`, and no run qualifies.
        earliest_end = _iso_time(self.rest.earliest_end(parse_iso_time(period_end)))
        last_run_by_period = {}
        # Oldest first, so that a period's newer run overwrites its older one.
        for run in reversed(newest_first):
            if earliest_end <= _period_end(run) < period_end:
                last_run_by_period[_period_end(run)] = run
        return list(last_run_by_period.values())

    def _run_before_latest(self) -> Entry:
        """Return the run just before the one that the pointer names, to which a plain rollback goes."""
        published = self._list_runs().published
        if len(published) < 2:
            raise InputError(f"{self.home} has no run before the latest one.")
        return published[1]

    def _run_named(self, name_or_path: str) -> Entry:
        """Return the run with this name, for a rollback. Of a path, only the last part counts.

        The run may be withdrawn, which is newer than the one that the pointer names, so a rollback can be
        undone.
        """
        published, withdrawn = self._list_runs()
        by_name = {run.name: run for run in withdrawn + published}
        name = name_or_path.rstrip("/").rpartition("/")[2]
        for run in by_name.values():
            if run.manifest.get("first_name") == name:  # The run has been amended since.
                return run
        if name not in by_name:
            raise InputError(f"{self.home} has no run {name_or_path!r}. {suggestion(name_or_path, by_name)}")
        return by_name[name]

    def _hold(self, run: Entry | None) -> None:
        """Keep other jobs from deleting the run's files until this job ends."""
        if run is not None:
            self.lease.use([run.name])

    def _retire(self, runs: list[Entry]) -> None:
        """Delete the runs' manifests. Their files go at the next sweep in which no other job holds them."""
        for run in runs:
            self.entries.retire(run.name)

    def _point_to(self, run: Entry) -> None:
        """Rewrite the pointer, so that readers get this run."""
        (self.home / POINTER).replace_json({"period": run.manifest["period"], "run": _path_in_pointer(run)})


@contextmanager
def open_runs(
    spark: SparkSession, output: OutputSettings, name: str, rest: RestWindow = NO_REST
) -> Iterator[RunStore]:
    """Yield the store of the runs in the folder `name` of `output.path`, with a lease on that folder.

    `name` is a model's name, or a command's such as "backtest". `rest` is the rest window: for how many
    periods a run's lists are not shown again, by default none. The store needs it to find those earlier runs,
    and to keep them even beyond the `output.keep_runs` newest.
    """
    home = Location.of(spark, output.path, "output.path") / name
    with Lease(home).held("output.path") as lease:
        runs = RunStore(home, lease, output.keep_runs, rest)
        runs.latest()  # This reads every manifest, so a damaged one or a newer format fails before any work.
        # Delete the drafts that dead jobs have left, so that a disk which they filled does not stop this job.
        runs.entries.sweep(lease)
        yield runs


def latest_event_time(run: Entry) -> int:
    """Return the time of the latest event that a run knew, from the health figures in its manifest.

    Without those figures, return an upper bound: no event is after the run's period, or after its making.
    """
    health = run.manifest.get("health")
    if health:
        return parse_iso_time(health["latest_event"])
    last_moment_of_period = parse_iso_time(_period_end(run)) - 1
    return min(last_moment_of_period, parse_iso_time(run.manifest["created"]))


def _iso_time(time: int) -> str:
    """Format a time as manifests hold it. Such texts are in UTC, so they sort in the order of time."""
    return to_datetime(time).isoformat()


def _period_end(run: Entry) -> str:
    """Return the end of the run's period as ISO text in UTC."""
    return run.manifest["period_end"]


def _sorts_as(run: Entry) -> str:
    """Return the time by which runs are ordered to find the latest: as a rule, the end of the run's period.

    After `period.length` is shortened, a new week may end before the month that readers have. That week's run
    then records the month's end in its manifest, so that it still counts as the later run.
    """
    return run.manifest.get("sorts_as", _period_end(run))


def _run_order(run: Entry) -> tuple[str, str, str]:
    """Return the key that sorts runs by period, then by when they were made, and an amended copy last."""
    return _sorts_as(run), run.manifest["created"], run.manifest.get("amended", "")


def _latest_ending_before(newest_first: list[Entry], period_end: str) -> Entry | None:
    """Return the latest of the runs whose period ends before `period_end`, if there is one."""
    return next((run for run in newest_first if _period_end(run) < period_end), None)


def _path_in_pointer(run: Entry) -> str:
    """Return the run's path as the pointer holds it, which is relative to the model's folder."""
    return f"{RUNS}/{run.name}"
