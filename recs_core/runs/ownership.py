"""Noticing that an output folder holds another shop's runs."""

import pyarrow as pa

from recs_core.columns import ITEM, USER
from recs_core.console import log
from recs_core.dataset.dataset import Dataset
from recs_core.guard.alarms import Alarm, raise_if_any
from recs_core.guard.summaries import RunSummary
from recs_core.numerics.arrow import ids_as_text
from recs_core.numerics.spellings import match_ids
from recs_core.runs.summarising import Survey
from recs_core.spark.runtimes import to_arrow
from recs_core.storage.entries import Entry
from recs_core.storage.layout import SAMPLE

# The settings that say where a shop's input is.
_SOURCE_KEYS = [
    *(f"{section}.{key}" for section in ("events", "users", "items") for key in ("path", "table")),
    *("events.user", "events.item", "history.path"),
]
# Under other values of these, the same rows have other times or items.
_MEANING_KEYS = ["events.time", "events.time_format", "period.timezone", "events.item", "events.sql"]
_SAMPLED_ROWS = 5000
_MIN_LANDMARKS = 10
_MIN_FOUND_SHARE = 0.1
_OVERRIDE = ("guard.same_shop=false",)
_ADVICE = "If it is another shop's, give each shop an output.path of its own."


def is_generated_shop(run: RunSummary) -> bool:
    """Say whether a run read the events of the sample shop that `make run` generates."""
    return str(run.setting("events.path")).endswith(f"/{SAMPLE}/events")


def replaces_another_shop(latest: Entry, previous: RunSummary, current: RunSummary, data: Dataset) -> bool:
    """Say whether a run on `data` replaces all the runs of another shop, of which `latest` is the newest.

    This keeps two configs with the same `output.path` from overwriting each other's lists. A log that shares
    no user or item with `latest` is refused, unless `guard.same_shop` is off. It then replaces all runs if it
    comes from another source. The generated sample shop is replaced with no error.
    """
    if is_generated_shop(previous) and not is_generated_shop(current):
        # A run's folder is <model>/runs/<name>.
        log.info(f"This run replaces those of the generated shop in {latest.folder.parent.parent}.")
        return True
    if _shares_ids(latest, data):
        return False
    changed_keys = _changed(_SOURCE_KEYS, previous, current)
    if data.settings.guard.same_shop:
        finding = f"This log shares no user or item with the latest run, {latest.folder}. {_ADVICE}"
        if changed_keys:
            key = changed_keys[0]
            finding += f" That run had {key} = {previous.setting(key)!r}, and the override deletes its runs."
        raise_if_any([Alarm(finding, _OVERRIDE)])
    return bool(changed_keys)


def check_landmarks(survey: Survey, previous: RunSummary, current: RunSummary, data: Dataset) -> list[Alarm]:
    """Refuse a log that has other events for the same days. Two shops may both number their ids from 1."""
    reads_same_source = not _changed(["events.path", "events.table"], previous, current)
    is_reread_differently = reads_same_source and bool(
        _changed([*_MEANING_KEYS, "events.where"], previous, current)
    )
    if not data.settings.guard.same_shop or is_reread_differently or survey.landmarks_due < _MIN_LANDMARKS:
        return []
    if survey.landmarks_found >= _MIN_FOUND_SHARE * survey.landmarks_due:
        return []
    finding = (
        f"This log has {survey.landmarks_found} of {survey.landmarks_due} events that were sampled from the "
        f"previous run's log, although it covers their days. {_ADVICE}"
    )
    return [Alarm(finding, _OVERRIDE)]


def _changed(keys: list[str], previous: RunSummary, current: RunSummary) -> list[str]:
    """Return the keys of those settings that differ between the two runs."""
    return [key for key in keys if previous.setting(key) != current.setting(key)]


def _shares_ids(run: Entry, data: Dataset) -> bool:
    """Say whether `data` has an item or a user of the run, as a sign that both are of the same shop.

    Only some are tried: the items of the run's fallback, its list for unknown visitors, and the users in the
    first rows of its recommendations.
    """
    fallback_items = run.read("fallback")[ITEM].combine_chunks()
    if _overlap(fallback_items, data.catalogue.ids):
        return True
    first_rows = run.frame("recommendations").select(USER).limit(_SAMPLED_ROWS)
    sampled_users = to_arrow(first_rows)[USER].unique()
    overlap_by_block = data.users.map(lambda users: _overlap(sampled_users, users.ids))
    return any(overlap_by_block.collect())


def _overlap(ids: pa.Array, other_ids: pa.Array) -> bool:
    """Say whether two arrays share an id. Ids are compared as text, since their types may differ."""
    # An id that `other_ids` lacks gets the index −1.
    return bool((match_ids(ids_as_text(ids), ids_as_text(other_ids)) >= 0).any())
