"""Summarising a dataset for the guard, and measuring it against the previous run's summary."""

from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recs_core.config.periods import DAY, to_microseconds
from recs_core.dataset.dataset import Dataset
from recs_core.guard.comparison import Comparison, count_new_events
from recs_core.guard.summaries import Landmark, RunSummary, SourceCounts
from recs_core.numerics.arrow import ids_as_text
from recs_core.numerics.events import EventBlock
from recs_core.numerics.spellings import match_ids

_LANDMARKS = 40
_LANDMARK_ITEMS = 20  # Landmarks are events of so many of a block's most popular items, and so reveal nobody.


class Survey(NamedTuple):
    """What one pass over a dataset's blocks finds."""

    earlier_events: int  # Those that are no later than the previous run's latest event.
    later_span: int  # The time from the first to the last of the other events.
    landmarks: tuple[Landmark, ...]  # The dataset's own, for the next run.
    landmarks_due: int  # The previous run's landmarks that lie within the dataset's span of time.
    landmarks_found: int


class _BlockSurvey(NamedTuple):
    """One block's part of a `Survey`. An event is given as its item's index and its time."""

    later_events: int  # Those after the previous run's latest.
    first_later_time: int  # Of those, or else the log's latest time.
    own_landmarks: list[tuple[int, int]]
    found_landmarks: set[tuple[int, int]]


def survey(data: Dataset, previous: RunSummary | None) -> Survey:
    """Count the events that the previous run could know, look for its landmarks, and pick new ones."""
    item_texts = ids_as_text(data.catalogue.ids)
    first_time = min(data.by_day) * DAY
    due = [
        mark for mark in (previous.landmarks if previous else ()) if first_time <= mark.time <= data.latest
    ]
    due_items = match_ids(pa.array([mark.item for mark in due], pa.string()), item_texts)
    # Landmarks may be equal, as in a log without times.
    due_events = [(int(item), mark.time) for item, mark in zip(due_items, due, strict=True)]
    wanted = set(due_events)
    previous_latest = previous.latest_time if previous else first_time - 1

    blocks = data.events.map(lambda events: _survey_block(events, previous_latest, wanted)).collect()
    candidates = [event for block in blocks for event in block.own_landmarks]
    own = [candidates[index] for index in _evenly_spaced(len(candidates))]
    found = set().union(*(block.found_landmarks for block in blocks))
    surveyed = Survey(
        earlier_events=data.counts["events"] - sum(block.later_events for block in blocks),
        later_span=data.latest - min(block.first_later_time for block in blocks),
        landmarks=tuple(Landmark(item_texts[item].as_py(), time) for item, time in own),
        landmarks_due=len(due),
        landmarks_found=sum(event in found for event in due_events),
    )
    if data.is_partial and previous:
        # The blocks lack most landmarks, but a log is packed in part only if it has all the earlier events.
        return surveyed._replace(landmarks=previous.landmarks, landmarks_found=len(due))
    return surveyed


def summarise(data: Dataset, landmarks: tuple[Landmark, ...], dropped_ids: tuple[int, ...]) -> RunSummary:
    """Summarise a dataset as if no run had come before it. `dropped_ids` are the input batches left out."""
    last_week = data.by_day.last_week()
    rows = data.row_counts
    source = SourceCounts(kept=rows.kept, filtered=rows.filtered_by_sql, rejected=rows.rejected)
    return RunSummary(
        settings=data.settings.as_json(),
        created=to_microseconds(datetime.now(UTC)),
        events=data.counts["events"],
        first_time=min(data.by_day) * DAY,
        latest_time=data.latest,
        last_week=last_week.total(),
        last_week_days=len(last_week),
        served=data.served_count,
        eligible=int(data.catalogue.eligible.sum()),
        table_rows=data.table_rows,
        source=source,
        usual_source=source,
        landmarks=landmarks,
        dropped_ids=dropped_ids,
    )


def compare(previous: RunSummary, current: RunSummary, data: Dataset, found: Survey) -> Comparison:
    """Put a dataset's summary beside the previous run's."""
    stored_tonight = data.row_counts.events if data.settings.history else 0
    new_events = count_new_events(previous.events, current.events, found.earlier_events, stored_tonight)
    current = current.following(previous, new_events)
    return Comparison(
        previous,
        current,
        data.settings.guard,
        data.by_day,
        found.earlier_events,
        found.later_span,
        new_events,
    )


def _survey_block(events: EventBlock, previous_latest: int, wanted: set[tuple[int, int]]) -> _BlockSurvey:
    """Survey one block. `wanted` has the item index and the time of each of the previous run's landmarks."""
    could_be_wanted = np.flatnonzero(np.isin(events.items, [item for item, _ in wanted]))
    items = events.items[could_be_wanted]
    times = events.times[could_be_wanted]
    found = {(item, time) for item, time in wanted if np.any((times == time) & (items == item))}

    most_popular = np.argsort(-np.bincount(events.items), kind="stable")[:_LANDMARK_ITEMS]
    candidates = np.flatnonzero(np.isin(events.items, most_popular))
    own = [
        (int(events.items[index]), int(events.times[index]))
        for index in candidates[_evenly_spaced(len(candidates))]
    ]
    is_later = events.times > previous_latest
    first_later_time = events.times.min(initial=events.timeline.latest, where=is_later)
    return _BlockSurvey(int(is_later.sum()), int(first_later_time), own, found)


def _evenly_spaced(count: int) -> np.ndarray:
    """Pick up to `_LANDMARKS` of the indices below `count`."""
    return np.linspace(0, count - 1, min(count, _LANDMARKS)).astype(np.int64)
