"""Noticing that an output folder holds another shop's runs."""

import re
from typing import Any, NamedTuple

import pyarrow as pa

from recs_core.columns import ITEM, USER
from recs_core.console import log
from recs_core.dataset.dataset import Dataset
from recs_core.errors import InputError
from recs_core.numerics.arrow import indices_of
from recs_core.storage.entries import Entry
from recs_core.storage.layout import SAMPLE

# The settings that tell one shop from another.
_SHOP_KEYS = ["events.user", "events.item", "history.path", "users.path", "items.path", "items.table"]
_EVENT_SOURCE_KEYS = ["events.path", "events.table"]  # With a history, one shop may change these every night.
_DATE = re.compile(r"\d[\dWT/:_-]{3,}")
_SAMPLED_ROWS = 5000
_REMEDY = "Give each shop an output.path of its own."


class _ChangedSetting(NamedTuple):
    """A setting that differs between the latest run and this one."""

    key: str
    old: Any
    new: Any

    @property
    def is_only_another_date(self) -> bool:
        """Whether the values differ only as "logs/2024-01-01.csv" and "logs/2024-01-02.csv" do."""
        return _DATE.sub("", str(self.old)) == _DATE.sub("", str(self.new))


def replaces_another_shop(latest: Entry | None, data: Dataset) -> bool:
    """Say whether a run on `data` replaces the runs of another shop, of which `latest` is the newest.

    This keeps two configs with the same `output.path` from overwriting each other's lists. The runs are
    another shop's if they read other sources and share no user or item with `data`. That is an error, unless
    `guard.same_shop` is off. The generated sample shop is replaced with no error. If only the sources or only
    the ids differ, the result is False, perhaps with a warning.
    """
    if latest is None:
        return False
    old_settings = latest.manifest["settings"]
    new_settings = data.settings.as_json()
    if _is_generated_shop(old_settings) and not _is_generated_shop(new_settings):
        # A run's folder is <model>/runs/<name>.
        model_folder = latest.folder.parent.parent
        log.info(f"This run replaces those of the generated shop in {model_folder}.")
        return True

    changes = _changed_settings(old_settings, new_settings)
    if _shares_ids(latest, data):
        # Shared ids prove little, since two shops may both number their ids from 1.
        _warn_of_changed_source(changes, has_history=bool(data.settings.history))
        return False

    problem = f"This log shares no user or item with the latest run, {latest.folder}."
    if changes and data.settings.guard.same_shop:
        first_change = changes[0]
        raise InputError(
            f"Nothing was published. {problem} That one had {first_change.key} = {first_change.old!r}. "
            f"{_REMEDY} To replace its runs, run again with --set guard.same_shop=false"
        )
    log.warning(problem)
    return bool(changes)


def _changed_settings(old_settings: dict[str, Any], new_settings: dict[str, Any]) -> list[_ChangedSetting]:
    """Return the differences in the settings that tell one shop from another.

    Those are the paths and tables of the input and the history, and the user and item columns. Both arguments
    are settings as JSON: the latest run's, and this run's.
    """
    changes = []
    for key in (*_SHOP_KEYS, *_EVENT_SOURCE_KEYS):
        old = _setting(old_settings, key)
        new = _setting(new_settings, key)
        if old != new:
            changes.append(_ChangedSetting(key, old, new))
    return changes


def _warn_of_changed_source(changes: list[_ChangedSetting], has_history: bool) -> None:
    """Warn of the first of the changes that one shop would not make from night to night.

    `changes` are the settings of the sources that differ from the latest run's. They may mean that two shops
    share an output folder. A new date in a path is normal, and so is any new source of events with a history.
    """
    for change in changes:
        is_next_input_batch = has_history and change.key in _EVENT_SOURCE_KEYS
        if not is_next_input_batch and not change.is_only_another_date:
            log.warning(
                f"The previous run here had {change.key} = {change.old!r}. If that is another shop: {_REMEDY}"
            )
            return


def _shares_ids(run: Entry, data: Dataset) -> bool:
    """Say whether `data` has an item or a user of the run, as a sign that both are of the same shop.

    Only some are tried: the items of the run's fallback, its list for unknown visitors, and the users in the
    first rows of its recommendations.
    """
    fallback_items = run.read("fallback")[ITEM].combine_chunks()
    if _overlap(fallback_items, data.catalogue.ids):
        return True
    rows = run.frame("recommendations").select(USER).head(_SAMPLED_ROWS)
    sampled_users = pa.array(sorted({str(row[USER]) for row in rows}), pa.string())
    overlap_by_block = data.users.map(lambda users: _overlap(sampled_users, users.ids))
    return any(overlap_by_block.collect())


def _overlap(ids: pa.Array, other_ids: pa.Array) -> bool:
    """Say whether two arrays share an id. Ids are compared as text, since their types may differ."""
    # An id that `other_ids` lacks gets the index −1.
    indices = indices_of(ids.cast(pa.string()), other_ids.cast(pa.string()))
    return bool((indices >= 0).any())


def _setting(settings: dict[str, Any], key: str) -> Any:
    """Look up a key such as "items.path" in settings that are JSON. A missing section or key gives None."""
    section_name, name = key.split(".")
    section = settings.get(section_name) or {}
    return section.get(name)


def _is_generated_shop(settings: dict[str, Any]) -> bool:
    """Say whether the settings read the events of the sample shop that `make run` generates."""
    return str(_setting(settings, "events.path")).endswith(f"/{SAMPLE}/events")
