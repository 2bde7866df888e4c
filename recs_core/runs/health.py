"""Hit rate, coverage and churn. docs/operations.md defines them."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import ITEM, USER
from recs_core.config.periods import parse_iso_time, to_datetime
from recs_core.dataset.dataset import Dataset
from recs_core.numerics.events import EventBlock, run_starts
from recs_core.runs.health_page import render
from recs_core.runs.run_store import RunStore
from recs_core.storage.entries import Entry

_SAMPLED_USERS, _MOST_POINTS = 50_000, 400
_OLD, _NEW, _CHOSEN = 1, 2, 4  # Bits that say where a pair of a user and an item occurs.


class RunMetrics(NamedTuple):
    """What a run's health builds on."""

    previous: Entry | None = None  # The latest run that knew fewer events.
    points: tuple[dict[str, Any], ...] = ()  # The health of the runs so far.


def earlier_metrics(runs: RunStore, latest: Entry | None, data: Dataset) -> RunMetrics:
    if latest is None:
        return RunMetrics()
    points = latest.manifest.get("health_history", [])
    if not data.settings.events.time:
        return RunMetrics(runs.last_that(lambda _: True), tuple(points))
    earlier = tuple(point for point in points if parse_iso_time(point["latest_event"]) < data.latest)
    return RunMetrics(runs.last_that(lambda run: _known_until(run) < data.latest), earlier)


def add_health(run: Entry, data: Dataset, record: RunMetrics) -> None:
    """Measure a run whose lists are written, and give it `health`, `health_history` and health.html."""
    with data.timer.step("health") as step:
        lists, previous = run.frame("recommendations"), record.previous
        health = {
            "period": data.period.label,
            "latest_event": to_datetime(data.latest).isoformat()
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
        data.settings.allows_repeats,
    )

    def rows(events: EventBlock) -> list[pa.RecordBatch]:
        owners = events.owners
        counted = np.arange(len(owners)) if has_repeats else run_starts(owners, events.items)
        later = counted[((events.times > since) & (events.weights > 0) & events.is_target)[counted]]
        columns = [events.users.take(owners[later]).cast(pa.string()), ids.value.take(events.items[later])]
        return pa.table(columns, [USER, ITEM]).to_batches(65_536)

    return data.events.to_rows(rows, f"{USER} string, {ITEM} string")


def _known_until(run: Entry) -> int:
    """Return the time of a run's latest event. For a run without `health`, that is at most this."""
    if health := run.manifest.get("health"):
        return parse_iso_time(health["latest_event"])
    return min(parse_iso_time(run.manifest["period_end"]) - 1, parse_iso_time(run.manifest["created"]))
