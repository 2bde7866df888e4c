"""Guessing which file holds the events, and what each of the other files is for."""

import re

from recs_core.columns import ITEM, USER
from recs_init.column_names import names_for_role
from recs_init.draft import Draft, unsure
from recs_init.entity_sections import draft_entity_section
from recs_init.events_section import draft_events_section
from recs_init.samples import Sample


def draft_config(samples: list[Sample]) -> Draft:
    """Return a first config for the sampled files. It has not been tried on them yet.

    One file is taken for the events. Each other one may be a test set, more events, or the users or items.
    """
    draft = Draft()
    events = max(samples, key=_likeness_to_events)
    event_columns = list(events.cells)  # Taken now, since drafting renames the columns of a headerless file.
    draft_events_section(draft, events)

    for sample in samples:
        if sample is events:
            continue
        has_the_event_columns = list(sample.cells) == event_columns
        if has_the_event_columns and _is_named_as_a_test(sample):
            _set_test_table(draft, sample, events)
        elif has_the_event_columns and not _first_column_is_unique(sample):
            doubt = f"{sample.path} has the same columns. To read both, make this a folder or a glob."
            draft.add_comment("events.path", unsure(doubt))
        else:
            draft_entity_section(draft, sample, events)
    return draft


def _likeness_to_events(sample: Sample) -> tuple[bool, bool, int]:
    """Return a sort key by which the greatest of the user's files is taken for the event log.

    It prefers a file that is no test set, then one with a user and an item column, and then the longest.
    """
    has_both_ids = all(names_for_role(sample.cells, role) for role in (USER, ITEM))
    return not _is_named_as_a_test(sample), has_both_ids, sample.row_count


def _set_test_table(draft: Draft, sample: Sample, events: Sample) -> None:
    """Make the file in `sample`, which has the columns of `events`, the drafted config's test set."""
    source = dict(sample.source)
    if "columns" in events.source:  # The files have no header, so this one takes the events' column names.
        source["columns"] = events.source["columns"]
    draft.set("evaluation.test", source, unsure("by its name, a table to backtest on."))


def _is_named_as_a_test(sample: Sample) -> bool:
    """Say whether a file's name, such as `ratings_test.csv`, suggests events held out for a backtest."""
    return bool(
        re.search(r"(?<![a-z])(test(set|ing)?|holdout|validation|valid(?=\.))(?![a-z])", sample.file_name)
    )


def _first_column_is_unique(sample: Sample) -> bool:
    """Say whether the first column could be the ids of a table of users or items."""
    names = list(sample.cells)
    return bool(names) and sample.cells[names[0]].is_unique
