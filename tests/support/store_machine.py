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

import pandas as pd
import pyarrow as pa
import pytest

from recs_core import InputError
from recs_core.config.periods import DAY, parse_period, period_before, to_datetime
from recs_core.history import batches, commands, event_store, retention
from recs_core.runs.run_store import open_runs
from recs_core.storage.entries import Entry
from recs_core.storage.location import Location
from tests.support.history import delivered, read_by_a_backtest, stored_by_a_job
from tests.support.stores import leftovers, whole_run

KEEP_PERIODS, GRACE = 4, 14 * DAY
FOREIGN = ["history/batches/jan.csv", "history/batches/batch-mine/a.txt", "out/model/runs/trial/results.csv"]
_CHANGES = [(Location, name) for name in ("write_text", "write_table", "replace_json", "delete")]
_CHANGES += [(Entry, "write_measured")]


@dataclass
class Model:
    """Which events must be there. An event is its user, its item and its day."""

    brought: dict = field(default_factory=dict)  # What each delivery added,
    confirmed: dict = field(default_factory=dict)  # and what else it vouches for.
    dropped: dict = field(default_factory=dict)  # When each was.
    horizons: list = field(default_factory=list)  # Each finished run's time and horizon.
    sent: dict = field(default_factory=dict)

    @property
    def events(self):
        return set().union(*(self.brought[x] | self.confirmed[x] for x in self.brought.keys() - self.dropped))

    def deletable_before(self, now, horizon):
        """Events may go if every run, from one that is a grace ago to this one, had them expired."""
        since = [
            min(x for _, x in self.horizons[n:])
            for n, (at, _) in enumerate(self.horizons)
            if at + GRACE <= now
        ]
        return min(max(since, default=""), horizon)

    def deliver(self, name, sent, events):
        live = self.brought.keys() - self.dropped
        lost = set().union(*(self.brought[x] for x in self.dropped))
        holds = [self.brought[x] | (self.confirmed[x] & lost) for x in live]
        added = events - self.events
        is_a_rerun = not added and sent in [self.sent[x] for x in live if self.brought[x] | self.confirmed[x]]
        if events and not is_a_rerun:
            repeated_whole = set().union(*(held for held in holds if held <= events))
            self.brought[name], self.confirmed[name] = added, events - added - repeated_whole
            self.sent[name] = sent

    def remove(self, is_gone):
        for held in (self.brought, self.confirmed):
            held |= {name: {event for event in events if not is_gone(event)} for name, events in held.items()}

    def finish_drops(self, now):
        for name in [name for name, at in self.dropped.items() if at + GRACE <= now]:
            gone, _, _ = self.brought.pop(name), self.confirmed.pop(name), self.dropped.pop(name)
            for other in self.brought:
                self.brought[other] |= self.confirmed[other] & gone


class Machine:
    def __init__(self, spark, folder, seed, patch):
        self.spark, self.folder, self.copies = spark, folder / "shop", folder / "copies"
        self.random, self.model, self.interruptions = random.Random(seed), Model(), 0
        self.now, self.month, self.last, self.forgotten, self.seen = 20_000 * DAY, 5, set(), set(), {}
        for name in FOREIGN:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text("not ours")
        patch.setattr(batches, "_MOST_BATCHES", 3)
        for module in (retention, event_store):
            patch.setattr(module, "now", lambda: self.now)

    def run(self, steps):
        for step in [self.deliver] * 2 + self.random.choices(
            [self.deliver, self.slip, self.drop, self.restore, self.forget, self.roll_back],
            [6, 2, 2, 1, 1, 1],
            k=steps,
        ):
            self.now += self.random.choice([1, 1, 8, 15]) * DAY
            step()
        self.job(set(), may_die=False)
        assert leftovers(self.folder / "history", self.folder / "out/model") == sorted(self.foreign_entries())

    def foreign_entries(self):
        return [self.folder.joinpath(*name.split("/")[: 3 + name.startswith("out")]) for name in FOREIGN]

    def deliver(self, **slip):
        self.month = min(self.month + (self.random.random() < 0.3), 12)
        months = self.random.choices(range(1, self.month + 1), k=4)
        new = {
            (f"u{self.random.randrange(5)}", f"i{self.random.randrange(99)}", f"2024-{x:02}-09")
            for x in months
        }
        again = self.random.sample(
            sorted(self.last), self.random.choice([0, len(self.last) // 2, len(self.last)])
        )
        self.last = set(again) | (new if not again or self.random.random() < 0.7 else set())
        self.job(self.last, **slip)

    def slip(self):
        self.deliver(**self.random.choice([{"keep_periods": 1}, {"length": "day"}, {"period": "2026-01-01"}]))

    def forget(self):
        self.forgotten.add(f"u{self.random.randrange(5)}")
        self.deliver()

    def job(self, events, keep_periods=KEEP_PERIODS, length="month", period=None, may_die=True):
        (self.folder / "forget.csv").write_text("\n".join(["user", *self.forgotten]))
        lines, forget = [",".join(event) + "," for event in sorted(events)], str(self.folder / "forget.csv")
        settings = delivered(self.folder, lines, {"keep_periods": keep_periods}, length, forget=forget)
        through = parse_period(label := period or f"2024-{self.month:02}-28", settings.period)
        horizon = f"{to_datetime(period_before(through, keep_periods - 1, settings.period).start):%Y-%m-%d}"
        final = self.model.deletable_before(self.now, horizon)

        def is_gone(event):
            return event[2] < final or event[0] in self.forgotten

        def publish():
            with open_runs(self.spark, settings.output, "model") as runs:
                with runs.publishing(through) as run:
                    run.write("recommendations", pa.table({"user": [1]}))
                runs.expire(spare=run)

        before, appended = deepcopy(self.model), deepcopy(self.model)
        appended.remove(is_gone)
        sent = {event for event in events if event[0] not in self.forgotten}
        appended.deliver(self.now, sent, {event for event in sent if not is_gone(event)})
        with self.interrupted() as copies:
            rows = stored_by_a_job(self.spark, settings, label, publish)
        assert events_in(rows) == {event for event in appended.events if event[2] >= horizon}

        states = [self.events_at(copy) for copy in copies]
        kept = [{event for event in state if not is_gone(event)} for state in states]
        assert all(state in ({x for x in before.events if not is_gone(x)}, appended.events) for state in kept)
        assert all(state <= before.events | events for state in states)
        assert states[-1] == appended.events
        on_disk = [pd.read_parquet(file) for file in self.folder.glob("history/batches/batch-2*/*/*.parquet")]
        assert not self.forgotten & {user for table in on_disk for user in table.user}

        # The model knows the moments before the append, and those after the run's horizon was noted.
        early = [copy for copy in copies if self.records(copy) == self.records(copies[0])]
        if may_die and self.random.random() < 0.15:
            self.go_on_from(self.random.choice(early))
            return
        self.model = appended
        self.model.finish_drops(self.now)
        self.model.horizons.append((self.now, horizon))
        if may_die and self.random.random() < 0.3:
            collecting = [x for x in copies if self.records(x, "_r*") == self.records(copies[-1], "_r*")]
            self.go_on_from(
                self.random.choice(
                    [x for x in collecting if set(self.records(x)) >= set(self.records(copies[-1]))]
                )
            )
            self.job(set(), keep_periods, length, period, may_die=False)  # The scheduler's retry.

    def drop(self):
        names = [x for x in self.model.brought.keys() - self.model.dropped if self.model.brought[x]]
        if names:
            self.model.dropped[name := self.random.choice(sorted(names))] = self.now
            self.command(commands.drop_delivery, name)

    def restore(self):
        if names := [x for x in self.model.dropped if self.model.brought[x]]:
            del self.model.dropped[name := self.random.choice(names)]
            self.command(commands.restore_delivery, name)

    def command(self, call, name):
        with self.interrupted() as copies:
            call(self.spark, delivered(self.folder, []), event_store.delivery_name(name))
        states = [self.events_at(copy) for copy in copies]
        assert all(state in (states[0], self.model.events) for state in states)
        assert states[-1] == self.model.events

    def roll_back(self):
        output = delivered(self.folder, []).output
        # It is refused if there is no earlier run.
        with self.interrupted(), open_runs(self.spark, output, "model") as runs, suppress(InputError):
            runs.roll_back(None)

    @contextmanager
    def interrupted(self):
        """Yield the list that gets a copy of the folder before each change, and one at the end."""
        shutil.rmtree(self.copies, ignore_errors=True)
        copies = []

        def take_a_copy():
            copies.append(copy := shutil.copytree(self.folder, self.copies / str(len(copies))))
            assert all((copy / name).read_text() == "not ours" for name in FOREIGN)
            if (copy / "out/model/latest.json").exists():
                whole_run(copy / "out/model")

        def copying(change):
            return lambda *arguments, **named: take_a_copy() or change(*arguments, **named)

        with pytest.MonkeyPatch.context() as patch:
            for owner, name in _CHANGES:
                patch.setattr(owner, name, copying(getattr(owner, name)))
            yield copies
        take_a_copy()
        self.interruptions += len(copies)

    def go_on_from(self, copy):
        shutil.rmtree(self.folder)
        shutil.copytree(copy, self.folder, ignore=shutil.ignore_patterns(".leases"))  # The dead job's lapses.

    def records(self, copy, *patterns):
        """The files that say what the history holds: the record of what expires, and each batch's own."""
        found = [
            x
            for pattern in patterns or ["_r*", "batches/*/manifest.json"]
            for x in (copy / "history").glob(pattern)
        ]
        files = [y for x in found for y in ([x] if x.name[0] == "_" else x.parent.rglob("*")) if y.is_file()]
        return tuple(sorted((x.name, hashlib.md5(x.read_bytes()).hexdigest()) for x in files))

    def events_at(self, copy):
        """Read a copy as a job would. Most differ only in files that no reader opens."""
        if (key := self.records(copy)) not in self.seen:
            self.seen[key] = events_in(read_by_a_backtest(self.spark, delivered(copy, []), "2024-12"))
        return self.seen[key]


def events_in(rows):
    return {(row.user, row.item, f"{to_datetime(row.time):%Y-%m-%d}") for row in rows}
