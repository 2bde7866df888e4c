"""A run's health: the previous lists' hit rate on the events since, and the new lists' coverage and churn.

docs/operations.md defines the three measures.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from recs_core.columns import ITEM, USER
from recs_core.config.periods import parse_iso_time, to_datetime
from recs_core.dataset.dataset import Dataset
from recs_core.inputs.ids import printable_ids
from recs_core.numerics.events import EventBlock, run_starts
from recs_core.runs.health_page import render_health_page
from recs_core.runs.run_store import RunStore, latest_event_time
from recs_core.storage.entries import Entry

_SAMPLED_USERS = 50_000
_MAX_HISTORY_LENGTH = 400
_ROWS_PER_RECORD_BATCH = 65_536

# Bit flags that say where a pair of a user and an item occurs.
_IN_OLD_LIST = 1
_IN_NEW_LIST = 2
_CHOSEN_SINCE = 4  # The user has had an event with the item since the old list was made.


class EarlierHealth(NamedTuple):
    """What a new run's health builds on."""

    previous_run: Entry | None = None  # The run whose lists are measured: the latest that knew fewer events.
    history: tuple[dict[str, Any], ...] = ()  # The manifest's "health" of each run so far, oldest first.


class _Comparison(NamedTuple):
    """How the previous lists fared on a sample of users. The fields are keys of the manifest's `health`."""

    users: int | None = None  # Those who had a list, and have chosen an item since.
    hit_rate: float | None = None
    churn: float | None = None


def find_earlier_health(runs: RunStore, latest: Entry | None, data: Dataset) -> EarlierHealth:
    """Find what the health figures of a new run on `data` build on: a run to measure, and past figures.

    The run to measure is the latest that knew fewer events, since its lists can be checked against the events
    since. The past figures, one set for each run, come from the manifest of `latest`, which is the last run
    of this period or an earlier one.
    """
    if latest is None:
        return EarlierHealth()
    history = latest.manifest.get("health_history", [])
    # Without times, nothing tells which events are new, so the run that readers see is measured.
    if not data.settings.events.time:
        return EarlierHealth(runs.latest(), tuple(history))
    # `data.latest` is the time of the latest event. A rerun on the same events replaces the first run's
    # figures.
    earlier_history = [health for health in history if parse_iso_time(health["latest_event"]) < data.latest]
    return EarlierHealth(runs.latest_with_events_before(data.latest), tuple(earlier_history))


def add_health(
    run: Entry,
    data: Dataset,
    earlier: EarlierHealth,
    ranker_report: dict[str, Any] | None,
    experiment: dict[str, Any] | None,
) -> None:
    """Add the health figures to a draft run whose lists are written, so that a shop can watch for decay.

    The figures are the previous lists' hit rate, and the new lists' coverage and churn. They go into the
    manifest, alone and appended to those of the `earlier` runs, and health.html charts them. The page also
    shows what orders the lists, from `ranker_report`: the manifest's "ranker", which a baseline lacks. The
    report of an `experiment` becomes a part of the figures.
    """
    with data.timer.step("health") as step:
        health = _measure(run, earlier.previous_run, data)
        health["choice"] = ranker_report["choice"] if ranker_report else None
        if experiment:
            health["experiment"] = experiment
        step.summary = _summary(health)
        history = [*earlier.history, health][-_MAX_HISTORY_LENGTH:]
        run.manifest.update(health=health, health_history=history)
        (run.folder / "health.html").write_text(render_health_page(history, ranker_report))


def _measure(run: Entry, previous_run: Entry | None, data: Dataset) -> dict[str, Any]:
    """Return the "health" of a run's manifest, by which a shop watches its lists from run to run.

    Coverage is the share of the eligible items that are in some list. The comparison adds the hit rate of the
    previous run's lists and the churn since, which are None without a previous run.
    """
    lists = run.frame("recommendations")
    comparison = _compare(previous_run, lists, data) if previous_run else _Comparison()
    listed_item_count = lists.select(ITEM).distinct().count()
    eligible_item_count = int(data.catalogue.eligible.sum())
    # A log without times has no latest event, so the run's own time dates it.
    latest_event = (
        to_datetime(data.latest).isoformat() if data.settings.events.time else run.manifest["created"]
    )
    return {
        "period": data.period.label,
        "latest_event": latest_event,
        "previous_run": previous_run.name if previous_run else None,
        **comparison._asdict(),
        "coverage": listed_item_count / eligible_item_count,
    }


def _summary(health: dict[str, Any]) -> str:
    """Return the console's line, such as "hit rate 12.0%, coverage 45.1%". Null measures are left out."""
    known_keys = [key for key in ("hit_rate", "coverage", "churn") if health[key] is not None]
    return ", ".join(f"{key.replace('_', ' ')} {health[key]:.1%}" for key in known_keys)


def _compare(previous_run: Entry, new_lists: DataFrame, data: Dataset) -> _Comparison:
    """Compare the previous run's lists with the events since and with the new lists.

    The hit rate is the share of users whose old list held an item that they have chosen since, among those
    who had a list and have chosen anything. Churn is the share of new list items that the same user's old
    list lacked, among users who had a list. Both come from a sample of the users.
    """
    pairs_by_flag = {_IN_OLD_LIST: previous_run.frame("recommendations"), _IN_NEW_LIST: new_lists}
    if data.settings.events.time:
        pairs_by_flag[_CHOSEN_SINCE] = _pairs_chosen_after(latest_event_time(previous_run), data)
    # A row for each user and item, with a bit for each of the frames that has the pair.
    pairs = _sampled_pairs_with_flags(pairs_by_flag, data.counts["users"])

    item_counts = pairs.groupBy(USER).agg(
        _count_with(_IN_OLD_LIST).alias("old"),
        _count_with(_IN_NEW_LIST).alias("new"),
        _count_with(_CHOSEN_SINCE).alias("chosen"),
        _count_with(_IN_OLD_LIST | _CHOSEN_SINCE).alias("hits"),
        _count_with(_IN_OLD_LIST | _IN_NEW_LIST).alias("kept"),
    )
    had_a_list = F.col("old") > 0
    [totals] = (
        item_counts.where(had_a_list)
        .agg(
            F.count_if(F.col("chosen") > 0).alias("active_users"),
            F.count_if(F.col("hits") > 0).alias("users_with_a_hit"),
            F.sum("new").alias("new_items"),
            F.sum("kept").alias("kept_items"),
        )
        .collect()
    )
    return _Comparison(
        users=totals.active_users,
        hit_rate=totals.users_with_a_hit / totals.active_users if totals.active_users else None,
        churn=1 - totals.kept_items / totals.new_items if totals.new_items else None,
    )


def _sampled_pairs_with_flags(pairs_by_flag: dict[int, DataFrame], user_count: int) -> DataFrame:
    """Return `user`, `item` and `flags` for each distinct pair in the frames, for a hash sample of the users.

    Each frame has users and items, such as a run's lists, and its key is a single bit. `flags` has the bit of
    every frame that holds the pair. `user_count`, the number of all users, sets the share that is sampled.
    """
    bucket_count = user_count // _SAMPLED_USERS + 1
    id_types = {tuple(pairs.select(USER, ITEM).dtypes) for pairs in pairs_by_flag.values()}
    flagged = []
    for flag, pairs in pairs_by_flag.items():
        pairs = pairs.select(USER, ITEM)
        if len(id_types) > 1:  # Runs whose ids differ in type are compared as text.
            pairs = pairs.select(*(printable_ids(pairs, name).alias(name) for name in (USER, ITEM)))
        sampled = pairs.where(F.pmod(F.xxhash64(USER), F.lit(bucket_count)) == 0)
        flagged.append(sampled.withColumn("flags", F.lit(flag)))
    sample = reduce(DataFrame.union, flagged)
    # One shuffle by user serves this grouping, and a later one by user alone.
    return sample.repartition(USER).groupBy(USER, ITEM).agg(F.bit_or("flags").alias("flags"))


def _count_with(flags: int) -> Column:
    """Return the aggregate that counts the rows whose `flags` column has all these bits.

    A row is a user and an item. Its bits say whether the pair is in the old list, is in the new list, and was
    chosen since the old list was made.
    """
    return F.count_if(F.col("flags").bitwiseAND(flags) == flags)


def _pairs_chosen_after(time: int, data: Dataset) -> DataFrame:
    """Return the user and the item of each event after `time` that a list should have predicted.

    Such an event has a positive weight, and passes `ranker.where`, the SQL condition whose result is
    `is_target`. If lists cannot hold seen items, only a user's first event with an item counts.
    """
    item_ids = data.backend.broadcast(data.catalogue.ids)
    allows_repeats = data.settings.allows_repeats

    def chosen_pairs(events: EventBlock) -> list[pa.RecordBatch]:
        """Return the ids of the user and the item of each such event in one block of users."""
        user_rows = events.user_rows  # For each event, its user's row in the block.
        # Events are sorted by user, item and time, so `run_starts` finds each pair's first event.
        event_indices = np.arange(len(user_rows)) if allows_repeats else run_starts(user_rows, events.items)
        is_later_choice = (events.times > time) & (events.weights > 0) & events.is_target
        chosen = event_indices[is_later_choice[event_indices]]
        users = events.users.take(user_rows[chosen])
        items = item_ids.value.take(events.items[chosen])
        return pa.table([users, items], [USER, ITEM]).to_batches(_ROWS_PER_RECORD_BATCH)

    schema = StructType().add(USER, data.ids.types[USER]).add(ITEM, data.ids.types[ITEM])
    return data.events.to_rows(chosen_pairs, schema)
