"""The audit of a run before its fit: which runs it builds on, and whether it may replace the latest."""

from dataclasses import replace
from typing import NamedTuple

from recs_core.config.periods import ALL
from recs_core.dataset.dataset import Dataset
from recs_core.guard.alarms import raise_if_any
from recs_core.guard.comparison import Comparison
from recs_core.guard.run_checks import check_input, check_leap
from recs_core.guard.summaries import RunSummary
from recs_core.history.event_store import EventStore
from recs_core.history.retention import Retention
from recs_core.runs.ownership import check_landmarks, is_generated_shop, replaces_another_shop
from recs_core.runs.run_store import RunStore, latest_event_time
from recs_core.runs.summarising import compare, summarise, survey
from recs_core.runs.warm_start import PreviousRun
from recs_core.storage.entries import Entry


class AuditedRun(NamedTuple):
    """A new run whose input has passed the guard, and what it builds on."""

    summary: RunSummary
    comparison: Comparison | None = None  # With `previous`.
    previous: Entry | None = None  # The run that readers get, or in a backfill the latest up to this period.
    warm_start: PreviousRun | None = None  # The latest run of an earlier period.
    replaces_all: bool = False  # The runs in the folder are another shop's.

    @property
    def replaced(self) -> Entry | None:
        """The run that readers get until this one is published. A backfill replaces none."""
        return None if self.comparison and self.comparison.is_backfill else self.previous

    @property
    def new_events(self) -> int:
        """The number of events that the previous run did not know."""
        return self.comparison.new_events if self.comparison else self.summary.events


def audit_run(runs: RunStore, data: Dataset, history: EventStore | None, is_period_given: bool) -> AuditedRun:
    """Refuse a dataset that looks broken or stale beside the published runs, and find the runs to build on.

    `is_period_given` says whether --period was given. If the folder has another shop's runs, this either
    raises or lets the new run replace them, with nothing to build on.
    """
    latest = runs.latest()
    is_backfill = is_period_given and latest is not None and _end_of_log(latest) >= data.period.end
    up_to_this_period, of_earlier_period = runs.predecessors(data.period)
    previous = up_to_this_period if is_backfill else latest
    previous_summary = _summary_of(previous) if previous else None

    found = survey(data, previous_summary)
    dropped_ids = tuple(Retention.read(history.folder.home).drops) if history else ()
    summary = summarise(data, found.landmarks, dropped_ids)
    replaces_all = latest is not None and replaces_another_shop(latest, _summary_of(latest), summary, data)
    if replaces_all:
        previous_summary = None

    alarms = [] if is_period_given else check_leap(data.by_day, previous_summary, data.settings.guard)
    if previous_summary is None:
        raise_if_any(alarms)
        return AuditedRun(summary, replaces_all=replaces_all)

    comparison = compare(previous_summary, summary, data, found)
    # The generated shop's log ends where it does by design, as if a period were given.
    has_fixed_end = is_period_given or is_generated_shop(summary)
    comparison = replace(comparison, is_period_given=has_fixed_end, is_backfill=is_backfill)
    if not comparison.follows_a_drop:
        alarms += check_landmarks(found, previous_summary, summary, data)
    raise_if_any(alarms + check_input(comparison))
    warm_start = PreviousRun(of_earlier_period, data.settings) if of_earlier_period else None
    return AuditedRun(comparison.current, comparison, previous, warm_start)


def _summary_of(run: Entry) -> RunSummary:
    return RunSummary.from_manifest(run.manifest, _end_of_log(run))


def _end_of_log(run: Entry) -> int:
    """Return the time of a run's latest event. In a log without times, all are at `ALL.start`."""
    return ALL.start if run.manifest["period"] == ALL.label else latest_event_time(run)
