"""Publishing runs: the pointer moves last, never back by itself, and old runs go afterwards."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pyspark.sql import SparkSession

from recs_core.console import log
from recs_core.errors import InputError, choices
from recs_core.periods import Period, moment
from recs_core.settings import OutputSettings
from recs_core.spark.storage import Location
from recs_core.stores.leases import Lease, leased
from recs_core.stores.runs import FORMAT_VERSION, POINTER, Run
from recs_core.stores.shelf import Draft, Shelf


@dataclass(frozen=True)
class Publisher:
    home: Location
    lease: Lease
    keep_runs: int
    on_latest: Callable[[Run], None]  # Runs once the pointer has moved, and before any run is deleted.

    def predecessors(self, period: Period) -> tuple[Run | None, Run | None]:
        """The latest run up to this period, and the latest of an earlier one. The second is kept for us."""
        with self.lease.turn():
            published, _ = self._runs()
            end = _end(period)
            earlier = _before(published, end)
            self.lease.use([earlier._name] if earlier else [])
        return next((run for run in published if _order(run)[0] <= end), None), earlier

    @contextmanager
    def run(self, period: Period) -> Iterator[Draft]:
        """Readers see the run once the block ends. If the block fails, nothing of the run is left."""
        with self._shelf.draft(self.lease, period.label) as draft:
            draft.manifest.update(period=period.label, period_end=_end(period))
            yield draft
            with self.lease.turn():
                self._publish(draft)
        self._shelf.sweep(self.lease)

    def roll_back(self, name: str | None) -> Run:
        """Point to the named run, or to the one before the latest."""
        with self.lease.turn():
            published, withdrawn = self._runs()
            by_name = {run._name: run for run in withdrawn + published}
            if name is None and len(published) < 2:
                raise InputError(f"{self.home} has no run before the latest one.")
            run = published[1] if name is None else by_name.get(name.rstrip("/").rpartition("/")[2])
            if run is None:
                raise InputError(f"{self.home} has no run {name!r}. {choices(str(name), by_name)}")
            self._point_to(run)
        return run

    @property
    def _shelf(self) -> Shelf:
        return Shelf(self.home / "runs", FORMAT_VERSION)

    def _runs(self) -> tuple[list[Run], list[Run]]:
        """From the pointer's run backwards; and the later ones, which a rollback or a crash has left."""
        runs = [Run(self._shelf.folder / name, found) for name, found in self._shelf.manifests().items()]
        runs.sort(key=_order, reverse=True)
        pointed = ((self.home / POINTER).read_json() or {}).get("run")
        place = next((n for n, run in enumerate(runs) if f"runs/{run._name}" == pointed), 0)
        return runs[place:], runs[:place]

    def _publish(self, draft: Draft) -> None:
        run, (published, withdrawn) = Run(draft.folder, draft.manifest), self._runs()
        for gone in withdrawn:  # First, or the new pointer would make them count again.
            self._shelf.retire(gone._name)
        draft.commit()
        published = sorted([run, *published], key=_order, reverse=True)
        self._point_to(latest := published[0])
        if latest is not run:
            log.info(f"{POINTER} stays at the later run {latest.path}")
        warm_starts = [_before(published, _order(kept)[0]) for kept in (run, latest)]
        for old in published[self.keep_runs :]:
            if not any(old is spared for spared in (run, *warm_starts)):
                self._shelf.retire(old._name)

    def _point_to(self, run: Run) -> None:
        (self.home / POINTER).replace_json({"period": run.period, "run": f"runs/{run._name}"})
        self.on_latest(run)


@contextmanager
def publisher(
    spark: SparkSession, output: OutputSettings, name: str, on_latest: Callable[[Run], None] = lambda _: None
) -> Iterator[Publisher]:
    home = Location.of(spark, output.path, "output.path") / name
    with leased(home, "output.path") as lease:
        opened = Publisher(home, lease, output.keep_runs, on_latest)
        opened._runs()  # Refuses what a newer release wrote.
        opened._shelf.sweep(lease)  # A disk that a dead job has filled must not stop this one.
        yield opened


def _end(period: Period) -> str:
    return moment(period.end).isoformat()


def _order(run: Run) -> tuple[str, str]:
    return run.manifest["period_end"], run.manifest["created"]


def _before(newest_first: list[Run], end: str) -> Run | None:
    return next((run for run in newest_first if _order(run)[0] < end), None)
