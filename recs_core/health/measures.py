"""Hit rate, coverage and churn. docs/operations.md defines them."""

from datetime import datetime
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import ITEM, USER
from recs_core.config import moment
from recs_core.config.periods import microseconds
from recs_core.data import Dataset
from recs_core.health.page import render
from recs_core.kernels import EventBlock
from recs_core.kernels.events import run_starts
from recs_core.rules.seen_items import allows_repeats
from recs_core.store.entries import Entry
from recs_core.store.run_store import RunStore

_SAMPLED_USERS, _MOST_POINTS = 50_000, 400
_OLD, _NEW, _CHOSEN = 1, 2, 4  # Bits that say where a pair of a user and an item occurs.


class TrackRecord(NamedTuple):
    """What a run's health builds on."""

    previous: Entry | None = None  # The latest run that knew fewer events.
    points: tuple[dict[str, Any], ...] = ()  # The health of the runs so far.


def track_record(runs: RunStore, latest: Entry | None, data: Dataset) -> TrackRecord:
    if latest is None:
        return TrackRecord()
    points = latest.manifest.get("health_history", [])
    if not data.settings.events.time:
        return TrackRecord(runs.last_that(lambda _: True), tuple(points))
    earlier = tuple(point for point in points if _time(point["latest_event"]) < data.latest)
    return TrackRecord(runs.last_that(lambda run: _known_until(run) < data.latest), earlier)


def add_health(run: Entry, data: Dataset, record: TrackRecord) -> None:
    """Measure a run whose lists are written, and give it `health`, `health_history` and health.html."""
    with data.steps.step("health") as step:
        lists, previous = run.frame("recommendations"), record.previous
        health = {
            "period": data.period.label,
            "latest_event": moment(data.latest).isoformat()
            if data.settings.events.time
            else run.manifest["created"],
            "previous_run": previous and previous.name,
            **(
                _against(previous, lists, data) if previous else dict.fromkeys(("users", "hit_rate", "churn"))
            ),
            "coverage": lists.select(ITEM).distinct().count() / int(data.catalogue.eligible.sum()),
        }
        shares = {
            name: health[name] for name in ("hit_rate", "coverage", "churn") if health[name] is not None
        }
        step.summary = ", ".join(f"{name.replace('_', ' ')} {x:.1%}" for name, x in shares.items())
        history = [*record.points, health][-_MOST_POINTS:]
        run.manifest.update(health=health, health_history=history)
        (run.folder / "health.html").write_text(render(history))


def _against(previous: Entry, lists: DataFrame, data: Dataset) -> dict[str, Any]:
    frames = {_OLD: previous.frame("recommendations"), _NEW: lists}
    frames |= {_CHOSEN: _choices(data, _known_until(previous))} if data.settings.events.time else {}
    as_text = [F.col(name).cast("string").alias(name) for name in (USER, ITEM)]
    pairs = reduce(
        DataFrame.union, [x.select(*as_text, F.lit(bit).alias("bits")) for bit, x in frames.items()]
    )
    is_sampled = F.pmod(F.xxhash64(USER), F.lit(data.counts["users"] // _SAMPLED_USERS + 1)) == 0
    pairs = pairs.where(is_sampled).repartition(USER).groupBy(USER, ITEM).agg(F.bit_or("bits").alias("bits"))
    wanted = {"old": _OLD, "new": _NEW, "chosen": _CHOSEN, "hits": _OLD | _CHOSEN, "kept": _OLD | _NEW}
    by_user = pairs.groupBy(USER).agg(
        *(F.count_if(F.col("bits").bitwiseAND(bits) == bits).alias(name) for name, bits in wanted.items())
    )
    [(users, hit, new, kept)] = (
        by_user.where("old > 0")
        .agg(F.count_if(F.col("chosen") > 0), F.count_if(F.col("hits") > 0), F.sum("new"), F.sum("kept"))
        .collect()
    )
    return {
        "users": users,
        "hit_rate": hit / users if users else None,
        "churn": 1 - kept / new if new else None,
    }


def _choices(data: Dataset, since: int) -> DataFrame:
    """Return the pairs of the later events, less the repeats if no list could have held those."""
    ids, has_repeats = (
        data.backend.broadcast(data.catalogue.ids.cast(pa.string())),
        allows_repeats(data.settings),
    )

    def rows(events: EventBlock) -> list[pa.RecordBatch]:
        owners = events.owners
        counted = np.arange(len(owners)) if has_repeats else run_starts(owners, events.items)
        later = counted[((events.times > since) & (events.weights > 0) & events.aimed)[counted]]
        columns = [events.users.take(owners[later]).cast(pa.string()), ids.value.take(events.items[later])]
        return pa.table(columns, [USER, ITEM]).to_batches(65_536)

    return data.events.to_rows(rows, f"{USER} string, {ITEM} string")


def _known_until(run: Entry) -> int:
    """Return the time of a run's latest event. For a run without `health`, that is at most this."""
    if health := run.manifest.get("health"):
        return _time(health["latest_event"])
    return min(_time(run.manifest["period_end"]) - 1, _time(run.manifest["created"]))


def _time(text: str) -> int:
    return microseconds(datetime.fromisoformat(text))
