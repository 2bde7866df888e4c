"""The stores as a state machine: seeded steps, interrupted at every file operation, beside a plain model.

A step runs once, and the folder is copied before each change to it. That copy is what a kill at that moment
leaves. All copies are checked, and the sequence may go on from any of them.
"""

import hashlib
import random
import shutil
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pytest

from recs_core import InputError
from recs_core.config.periods import DAY, parse_period, period_before, to_datetime
from recs_core.history import appending, commands, compaction, event_store, input_batch, retention
from recs_core.history.auditing import Audit
from recs_core.runs.run_store import open_runs
from recs_core.storage.entries import Entry
from recs_core.storage.location import Location
from tests.support.history import read_by_a_backtest, stored_by_a_job, write_input_batch
from tests.support.stores import leftovers, whole_run

KEEP_PERIODS = 4
GRACE = 14 * DAY
# Another program's files, which no job may touch, each with the name that it has among the batches or runs.
FOREIGN_FILES = {
    "history/batches/jan.csv": "history/batches/jan.csv",
    "history/batches/batch-mine/a.txt": "history/batches/batch-mine",
    "out/model/runs/trial/results.csv": "out/model/runs/trial",
}
_CHANGING_METHODS = [
    (Location, "write_text"),
    (Location, "write_table"),
    (Location, "replace_json"),
    (Location, "delete"),
    (Entry, "write_measured"),
]


class Event(NamedTuple):
    user: str
    item: str
    day: str  # Such as "2024-03-09". Cutoffs have the same form, so the two compare as text.


@dataclass
class Model:
    """Which events must be in the store. Each dict is keyed by the id of an input batch."""

    added: dict = field(default_factory=dict)  # The events that were new.
    backups: dict = field(default_factory=dict)  # The repeated events that it has backups of.
    sent: dict = field(default_factory=dict)  # All its events, even those too old to be stored.
    drop_times: dict = field(default_factory=dict)
    runs: list = field(default_factory=list)  # Each finished run's time and expiry cutoff.

    @property
    def live_ids(self):
        return self.added.keys() - self.drop_times

    @property
    def events(self):
        return set().union(*(self.added[batch_id] | self.backups[batch_id] for batch_id in self.live_ids))

    def deletable_before(self, now, expired_before):
        """Events may go if every run, from one that is a grace period ago to this one, had them expired."""
        cutoffs_past_grace = []
        for index, (run_time, _) in enumerate(self.runs):
            if run_time + GRACE <= now:
                cutoffs_past_grace.append(min(cutoff for _, cutoff in self.runs[index:]))
        return min(max(cutoffs_past_grace, default=""), expired_before)

    def append(self, new_id, sent, storable):
        """Take an input batch of the events `sent`, of which the `storable` ones are not too old."""
        added = storable - self.events
        ids_with_rows = [
            batch_id for batch_id in self.live_ids if self.added[batch_id] | self.backups[batch_id]
        ]
        is_rerun = not added and any(self.sent[batch_id] == sent for batch_id in ids_with_rows)
        if not storable or is_rerun:
            return
        dropped_events = set().union(*(self.added[batch_id] for batch_id in self.drop_times))
        wholly_repeated = set()
        for batch_id in self.live_ids:
            its_events = self.added[batch_id] | (self.backups[batch_id] & dropped_events)
            if its_events <= storable:
                wholly_repeated |= its_events
        self.added[new_id] = added
        self.backups[new_id] = storable - added - wholly_repeated
        self.sent[new_id] = sent

    def remove(self, is_deleted):
        for events_by_id in (self.added, self.backups):
            for batch_id, events in events_by_id.items():
                events_by_id[batch_id] = {event for event in events if not is_deleted(event)}

    def finish_drops(self, now):
        """Delete the input batches whose grace period is over. The backups of their events become events."""
        for dropped_id, drop_time in list(self.drop_times.items()):
            if drop_time + GRACE <= now:
                deleted_events = self.added.pop(dropped_id)
                del self.backups[dropped_id]
                del self.drop_times[dropped_id]
                for batch_id in self.added:
                    self.added[batch_id] |= self.backups[batch_id] & deleted_events


class Machine:
    """A shop's folder and its `Model`, under a clock that the machine sets."""

    def __init__(self, spark, folder, seed, patch):
        self.spark = spark
        self.folder = folder / "shop"
        self.copies_folder = folder / "copies"
        self.random = random.Random(seed)
        self.model = Model()
        self.interruptions = 0
        self.now = 20_000 * DAY
        self.month = 5
        self.last_input = set()
        self.forgotten = set()
        self.events_by_history_files = {}
        for name in FOREIGN_FILES:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text("not ours")
        patch.setattr(compaction, "_MAX_BATCHES", 3)
        # The model knows no guard, and repeats dropped input batches at will.
        patch.setattr(appending, "audit", lambda *_: Audit(alarms=[]))
        for module in (retention, event_store, input_batch):
            patch.setattr(module, "now", lambda: self.now)

    def run(self, steps):
        """Run two ordinary jobs, so many random steps, and a last job that must leave the folder tidy."""
        weights = {
            self.ordinary_job: 6,
            self.mistaken_job: 2,
            self.drop: 2,
            self.restore: 1,
            self.forget: 1,
            self.roll_back: 1,
        }
        random_steps = self.random.choices(list(weights), list(weights.values()), k=steps)
        for step in [self.ordinary_job, self.ordinary_job, *random_steps]:
            self.now += self.random.choice([1, 1, 8, 15]) * DAY
            step()
        self.job(set(), may_die=False)
        foreign_entries = sorted(self.folder / entry for entry in FOREIGN_FILES.values())
        assert leftovers(self.folder / "history", self.folder / "out/model") == foreign_entries

    def ordinary_job(self, **mistake):
        """Run a job on new events, on none, half or all of the last input batch, or on both."""
        if self.random.random() < 0.3:
            self.month = min(self.month + 1, 12)
        months = self.random.choices(range(1, self.month + 1), k=4)
        new_events = {
            Event(f"u{self.random.randrange(5)}", f"i{self.random.randrange(99)}", f"2024-{month:02}-09")
            for month in months
        }
        repeat_count = self.random.choice([0, len(self.last_input) // 2, len(self.last_input)])
        events = set(self.random.sample(sorted(self.last_input), repeat_count))
        if not events or self.random.random() < 0.7:
            events |= new_events
        self.last_input = events
        self.job(events, **mistake)

    def mistaken_job(self):
        """Run a job with a wrong setting that expires too much."""
        mistakes = [{"keep_periods": 1}, {"length": "day"}, {"period_label": "2026-01-01"}]
        self.ordinary_job(**self.random.choice(mistakes))

    def forget(self):
        self.forgotten.add(f"u{self.random.randrange(5)}")
        self.ordinary_job()

    def job(self, events, keep_periods=KEEP_PERIODS, length="month", period_label=None, may_die=True):
        """Run a job on these events, check the store at every interruption, and perhaps go on from one."""
        period_label = period_label or f"2024-{self.month:02}-28"
        settings = self.write_input(events, keep_periods, length)
        period = parse_period(period_label, settings.period)
        earliest_kept_period = period_before(period, keep_periods - 1, settings.period)
        expired_before = day_of(earliest_kept_period.start)
        deletable_before = self.model.deletable_before(self.now, expired_before)

        def is_deleted(event):
            return event.day < deletable_before or event.user in self.forgotten

        def surviving(events):
            return {event for event in events if not is_deleted(event)}

        def publish():
            with open_runs(self.spark, settings.output, "model") as runs:
                with runs.publishing(period) as run:
                    run.write("recommendations", pa.table({"user": [1]}))
                runs.expire(spare=run)

        before = self.model.events
        after = deepcopy(self.model)
        after.remove(is_deleted)
        sent = {event for event in events if event.user not in self.forgotten}
        after.append(self.now, sent, surviving(sent))

        with self.interrupted() as copies:
            rows = stored_by_a_job(self.spark, settings, period_label, publish)
        assert events_in(rows) == {event for event in after.events if event.day >= expired_before}
        states = [self.events_at(copy) for copy in copies]
        assert all(surviving(state) in (surviving(before), after.events) for state in states)
        assert all(state <= before | events for state in states)
        assert states[-1] == after.events
        assert not self.forgotten & self.users_on_disk()

        # The model can follow a death before the append, or one after the run's expiry was recorded.
        if may_die and self.random.random() < 0.15:
            self.go_on_from(self.random.choice(copies_before_the_append(copies)))
            return
        self.model = after
        self.model.finish_drops(self.now)
        self.model.runs.append((self.now, expired_before))
        if may_die and self.random.random() < 0.3:
            self.go_on_from(self.random.choice(copies_after_the_last_commit(copies)))
            self.job(set(), keep_periods, length, period_label, may_die=False)  # The scheduler's retry.

    def drop(self):
        candidates = [batch_id for batch_id in self.model.live_ids if self.model.added[batch_id]]
        if candidates:
            batch_id = self.random.choice(sorted(candidates))
            self.model.drop_times[batch_id] = self.now
            self.run_command(commands.drop_input_batch, batch_id)

    def restore(self):
        candidates = [batch_id for batch_id in self.model.drop_times if self.model.added[batch_id]]
        if candidates:
            batch_id = self.random.choice(candidates)
            del self.model.drop_times[batch_id]
            self.run_command(commands.restore_input_batch, batch_id)

    def run_command(self, command, batch_id):
        """Run a command that the model has followed already. It must take effect wholly or not at all."""
        with self.interrupted() as copies:
            command(self.spark, write_input_batch(self.folder, []), event_store.input_batch_name(batch_id))
        states = [self.events_at(copy) for copy in copies]
        assert all(state in (states[0], self.model.events) for state in states)
        assert states[-1] == self.model.events

    def roll_back(self):
        output = write_input_batch(self.folder, []).output
        # A rollback is refused if there is no earlier run.
        with self.interrupted(), open_runs(self.spark, output, "model") as runs, suppress(InputError):
            runs.roll_back(None)

    def write_input(self, events, keep_periods, length):
        """Write the events and the forgotten users, and return the settings of a job on them."""
        forget_file = self.folder / "forget.csv"
        forget_file.write_text("\n".join(["user", *self.forgotten]))
        lines = [f"{event.user},{event.item},{event.day}," for event in sorted(events)]
        return write_input_batch(
            self.folder, lines, {"keep_periods": keep_periods}, length, forget=str(forget_file)
        )

    def users_on_disk(self):
        files = self.folder.glob("history/batches/batch-2*/*/*.parquet")
        return {user for file in files for user in pd.read_parquet(file).user}

    @contextmanager
    def interrupted(self):
        """Yield the list that gets a copy of the folder before each change, and one at the end."""
        shutil.rmtree(self.copies_folder, ignore_errors=True)
        copies = []

        def take_a_copy():
            copy = shutil.copytree(self.folder, self.copies_folder / str(len(copies)))
            copies.append(copy)
            assert all((copy / name).read_text() == "not ours" for name in FOREIGN_FILES)
            if (copy / "out/model/latest.json").exists():
                whole_run(copy / "out/model")

        def copying_first(method):
            def change(*arguments, **keywords):
                take_a_copy()
                return method(*arguments, **keywords)

            return change

        with pytest.MonkeyPatch.context() as patch:
            for owner, name in _CHANGING_METHODS:
                patch.setattr(owner, name, copying_first(getattr(owner, name)))
            yield copies
        take_a_copy()
        self.interruptions += len(copies)

    def go_on_from(self, copy):
        """Replace the folder by a copy, as if the job had died there and its lease had lapsed."""
        shutil.rmtree(self.folder)
        shutil.copytree(copy, self.folder, ignore=shutil.ignore_patterns(".leases"))

    def events_at(self, copy):
        """Read a copy as a job would. Results are cached, since most copies hold the same history."""
        files = history_files(copy)
        if files not in self.events_by_history_files:
            rows = read_by_a_backtest(self.spark, write_input_batch(copy, []), "2024-12")
            self.events_by_history_files[files] = events_in(rows)
        return self.events_by_history_files[files]


def copies_before_the_append(copies):
    at_the_start = history_files(copies[0])
    return [copy for copy in copies if history_files(copy) == at_the_start]


def copies_after_the_last_commit(copies):
    """Return the copies that have the final retention record and all the final batches."""
    at_the_end = history_files(copies[-1])
    final_retention = retention_file(copies[-1])
    return [
        copy
        for copy in copies
        if retention_file(copy) == final_retention and history_files(copy) >= at_the_end
    ]


def history_files(copy):
    """Return the name and hash of each file that says what the history holds."""
    batches = [manifest.parent for manifest in copy.glob("history/batches/*/manifest.json")]
    return retention_file(copy) | hashed(path for batch in batches for path in batch.rglob("*"))


def retention_file(copy):
    return hashed([copy / "history/_retention.json"])


def hashed(paths):
    return frozenset(
        (path.name, hashlib.md5(path.read_bytes()).hexdigest()) for path in paths if path.is_file()
    )


def events_in(rows):
    return {Event(row.user, row.item, day_of(row.time)) for row in rows}


def day_of(time):
    return f"{to_datetime(time):%Y-%m-%d}"
