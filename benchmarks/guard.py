"""Replay real logs night by night through the guard's checks alone. No sound night may stop.

    python benchmarks/guard.py

Each log is replayed as a history that gets one day at a time, and as a source that grows. The summaries come
from pandas, since a Spark job for each night would take hours. tests/recs_core/history/test_overlap.py checks
the two that are not plain counts against the job's.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from recs_core import Settings
from recs_core.columns import ITEM, TIME, USER
from recs_core.config.periods import DAY
from recs_core.guard import input_batch_checks, run_checks
from recs_core.guard.alarms import Alarm
from recs_core.guard.calendar import DailyCounts, date_of
from recs_core.guard.comparison import Comparison, count_new_events
from recs_core.guard.input_batch_checks import IdCounts, Overlap, UsualIds
from recs_core.guard.summaries import RunSummary, SourceCounts
from recs_core.history.overlap import least_known_stretch, stretch_days

HOUR = DAY // 24
SETTINGS = Settings(events={"time": TIME})


def online_retail(data: Path) -> pd.DataFrame:
    """Return the rows of Online Retail. `is_kept` is the `where` of conf/online-retail.toml."""
    rows = pd.read_csv(data / "online-retail/transactions.csv.gz", dtype={"StockCode": str})
    times = pd.to_datetime(rows.InvoiceDate).astype("datetime64[us]").astype("int64")
    is_kept = rows.CustomerID.notna() & (rows.Quantity > 0)
    return pd.DataFrame({USER: rows.CustomerID, ITEM: rows.StockCode, TIME: times, "is_kept": is_kept})


def deskdrop(data: Path) -> pd.DataFrame:
    rows = pd.read_csv(data / "deskdrop/users_interactions.csv.gz")
    return pd.DataFrame(
        {USER: rows.personId, ITEM: rows.contentId, TIME: rows.timestamp * 10**6, "is_kept": True}
    )


def count_by_day(events: pd.DataFrame) -> DailyCounts:
    return DailyCounts((events[TIME] // DAY).value_counts().to_dict())


def overlap_of(new: pd.DataFrame, stored: pd.DataFrame) -> Overlap:
    """The plain form of `measure_overlap`."""
    is_known = {role: new[role].isin(stored[role].unique()) for role in (USER, ITEM)}
    tied_users = new[USER][is_known[USER] | is_known[ITEM]]
    tied_items = new[ITEM][new[USER].isin(tied_users)]
    foreign = new[~new[ITEM].isin(tied_items)]
    ids = {role: IdCounts(new[role].nunique(), new[role][is_known[role]].nunique()) for role in (USER, ITEM)}
    return Overlap(len(new), ids, len(foreign), foreign[USER].nunique(), foreign[ITEM].nunique())


def usual_ids_of(new: pd.DataFrame, stored: pd.DataFrame) -> UsualIds:
    """The plain form of `measure_usual_ids`."""
    days = stored[TIME] // DAY
    stretch = (days.max() - days) // stretch_days(count_by_day(stored), count_by_day(new))
    usual = {}
    for role in (USER, ITEM):
        ids = pd.DataFrame({"id": stored[role], "stretch": stretch}).drop_duplicates()
        is_known = ids.groupby("id").stretch.transform("max") > ids.stretch
        by_stretch = {
            number: IdCounts(len(marks), marks.sum()) for number, marks in is_known.groupby(ids.stretch)
        }
        if least_known := least_known_stretch(by_stretch):
            usual[role] = least_known
    return usual


def input_batch_alarms(new: pd.DataFrame, stored: pd.DataFrame) -> list[Alarm]:
    """Run the checks of an input batch against the history."""
    if len(stored) == 0 or len(new) < input_batch_checks.MIN_IDS:
        return []
    overlap = overlap_of(new, stored)
    alarms = input_batch_checks.check_backdating(count_by_day(new), count_by_day(stored))
    if input_batch_checks.needs_the_past(overlap):
        alarms += input_batch_checks.check_ids(overlap, usual_ids_of(new, stored))
    return alarms


def summary_of(events: pd.DataFrame, by_day: DailyCounts, source: pd.DataFrame, now: int) -> RunSummary:
    """Summarise a run at the time `now` on these events, which found these rows in its source."""
    kept = int(source.is_kept.sum())
    counts = SourceCounts(kept, filtered=len(source) - kept, rejected=0)
    return RunSummary(
        settings=SETTINGS.as_json(),
        created=now,
        events=len(events),
        first_time=min(by_day) * DAY,
        latest_time=events[TIME].iloc[-1],
        last_week=by_day.last_week().total(),
        last_week_days=len(by_day.last_week()),
        served=events[USER].nunique(),
        eligible=events[ITEM].nunique(),
        source=counts,
        usual_source=counts,
    )


def replay(rows: pd.DataFrame, hour: int, is_growing: bool) -> Iterator[tuple[int, list[Alarm]]]:
    """Run the checks at this hour of every day, in UTC. Yields the time and the alarms of each run."""
    rows = rows.sort_values(TIME, ignore_index=True)
    rows[[USER, ITEM]] = rows[[USER, ITEM]].apply(lambda ids: ids.factorize()[0])
    all_events = rows[rows.is_kept].drop_duplicates()
    first_day, last_day = rows[TIME].iloc[[0, -1]] // DAY
    previous = None
    for day in range(first_day + 1, last_day + 2):
        now = day * DAY + hour * HOUR
        events = all_events[all_events[TIME] < now]
        is_new = events[TIME] >= now - DAY
        source = rows[rows[TIME].between(0 if is_growing else now - DAY, now - 1)]
        by_day = count_by_day(events)
        current = summary_of(events, by_day, source, now)
        alarms = input_batch_alarms(events[is_new], events[~is_new])
        alarms += run_checks.check_leap(by_day, previous, SETTINGS.guard)
        if previous:
            later_times = events[TIME][events[TIME] > previous.latest_time]
            earlier_events = len(events) - len(later_times)
            later_span = later_times.max() - later_times.min() if len(later_times) > 0 else 0
            new_events = count_new_events(previous.events, len(events), earlier_events, stored_tonight=0)
            current = current.following(previous, new_events)
            comparison = Comparison(
                previous, current, SETTINGS.guard, by_day, earlier_events, later_span, new_events
            )
            alarms += run_checks.check_input(comparison)
        yield now, alarms
        previous = current


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, default=Path("data"), help="the folder of the real logs")
    data = parser.parse_args().data
    stop_count = 0
    for name, rows in {"Online Retail": online_retail(data), "Deskdrop": deskdrop(data)}.items():
        for hour, is_growing in [(0, False), (3, True), (12, False)]:
            nights = list(replay(rows, hour, is_growing))
            stops = [(now, alarms) for now, alarms in nights if alarms]
            source = "a growing source" if is_growing else "a file a day"
            print(f"{name}, {source}, at {hour:02}:00 UTC: {len(stops)} of {len(nights)} runs stop")
            for now, alarms in stops:
                print(f"  {date_of(now // DAY)}: {alarms[0].finding}")
            stop_count += len(stops)
    sys.exit(1 if stop_count else 0)


if __name__ == "__main__":
    main()
