"""Rewriting the event store's batches. Whatever replaces a batch is committed before that batch goes."""

import logging

from pyspark.sql import functions as F

from recs_core.columns import APPENDED, TIME, USER
from recs_core.config.periods import Period, to_datetime
from recs_core.console import log
from recs_core.history import deduplication
from recs_core.history.batches import EVENTS, REPEATED, Batches, held_in, notes_in, rows_in, small_ones
from recs_core.history.event_store import EventStore
from recs_core.history.retention import NEVER, Retention
from recs_core.inputs.forgetting import ForgottenUsers


def compact(store: EventStore, period: Period) -> None:
    """Rewrite the batches that are small, or that hold forgotten users or events whose grace has ended."""
    assert store.lease is not None
    horizon = store.horizon(period)
    earlier_runs = store.retain(lambda retention, due: retention.after_a_run(horizon, due))
    batches, final = store.folder.list(), earlier_runs.final_horizon(horizon)
    drops = held_in(batches, earlier_runs.final_drops())

    stale = {name for name, batch in batches.items() if batch["earliest"] < final}
    stale |= _with_forgotten_users(store, batches)
    # A dropped row's stand-in, and an event's other versions, may be in any batch.
    is_whole = bool(drops or (stale and store.settings.events.id))
    if (
        chosen := batches
        if is_whole
        else {name: batches[name] for name in sorted(stale | small_ones(batches))}
    ):
        with store.steps.step("compact history") as step:
            kept = _rewrite(store, chosen, final if stale else NEVER, drops, bool(stale))
            with store.lease.turn():
                for name in sorted(chosen, key=lambda name: chosen[name]["created"]):
                    store.folder.entries.retire(name)
            step.sizes(batches=len(chosen), events_kept=kept, deleted=max(rows_in(chosen, EVENTS) - kept, 0))
    store.folder.entries.sweep(store.lease)


def _rewrite(store: EventStore, chosen: Batches, final: int, drops: set[int], forgets: bool) -> int:
    """Commit one batch in place of the chosen, and return its number of events."""
    assert store.lease is not None
    folder, events, repeats = store.folder, store.live(chosen, drops), store.folder.read(chosen, REPEATED)
    live = store.live(chosen, set(Retention.read(folder.home).dropped))
    tables = {EVENTS: events, REPEATED: repeats and repeats.where(~F.col(APPENDED).isin(list(drops)))}
    with folder.draft() as batch:
        for name, rows in tables.items():
            if rows:
                rows = deduplication.remembered(
                    rows, live or rows, store.forgotten if forgets else ForgottenUsers(None)
                )
                folder.write(
                    batch, name, deduplication.unexpired(rows, final), rows_in(chosen), notes_in(chosen)
                )
        if rows_in({batch.name: batch.manifest}):
            batch.manifest["earliest"] = max(batch.manifest["earliest"], final)  # An old version may stay.
            with store.lease.turn():
                batch.commit()
    return rows_in({batch.name: batch.manifest}, EVENTS)


def _with_forgotten_users(store: EventStore, batches: Batches) -> set[str]:
    found = set()
    for table in (EVENTS, REPEATED) if store.forgotten else ():
        if rows := store.folder.read(batches, table):
            placed = rows.select(USER, F.element_at(F.split(F.input_file_name(), "/"), -3).alias("batch"))
            theirs = store.forgotten.rows_in(placed).select("batch").distinct()
            found |= {row["batch"] for row in theirs.collect()}
    return found


def report_expiry(store: EventStore, period: Period) -> None:
    """Say how many stored events a run of this period leaves out, while they can still be brought back."""
    if (horizon := store.horizon(period)) == NEVER:
        return
    batches, retention = store.folder.list(), Retention.read(store.folder.home)
    rows, final = store.live(batches, set(retention.dropped)), retention.final_horizon(horizon)
    if not rows or all(batch["earliest"] >= horizon for batch in batches.values()):
        return
    times = deduplication.current(rows).where(F.col(TIME) >= final)
    [(total, expired)] = times.agg(F.count("*"), F.count(F.when(F.col(TIME) < horizon, 1))).collect()
    dues = [store.end_of_grace(), *(due for before, due in retention.horizons.items() if before > final)]
    if expired:
        log.log(
            logging.WARNING if 2 * expired > total else logging.INFO,
            f"{expired:,} of the {total:,} stored events have expired, being from before "
            f"{to_datetime(horizon):%Y-%m-%d %H:%M} UTC. Runs from {to_datetime(min(dues)):%Y-%m-%d} on delete "
            "them. Until then, a run with a larger history.keep_periods brings them back.",
        )
