"""Noticing that an output folder holds another shop's runs."""

import re
from functools import reduce
from typing import Any

import pyarrow as pa

from recs_core.columns import ITEM, USER
from recs_core.console import log
from recs_core.dataset.dataset import Dataset
from recs_core.errors import InputError
from recs_core.numerics.arrow import indices_of
from recs_core.storage.entries import Entry
from recs_core.storage.layout import SAMPLE

_TELLING_KEYS = ["events.user", "events.item", "history.path", "users.path", "items.path", "items.table"]
_SOURCE_KEYS = ["events.path", "events.table"]
_SAMPLED_ROWS = 5000


def takes_over(latest: Entry | None, data: Dataset) -> bool:
    """Say whether this run replaces another shop's. Unless that is allowed, refuse it."""
    if latest is None:
        return False
    then, now = latest.manifest["settings"], data.settings.as_json()
    if _is_the_sample(then) and not _is_the_sample(now):
        log.info(f"This run replaces those of the generated shop in {latest.folder.parent.parent}.")
        return True
    changed = [key for key in (*_TELLING_KEYS, *_SOURCE_KEYS) if _value(then, key) != _value(now, key)]
    remedy = "Give each shop an output.path of its own."
    if _shares_ids(latest, data):
        # Two shops may both number their ids. A path that changes by its date alone is the same source.
        undated = [key for key in changed if _undated(then, key) != _undated(now, key)]
        if key := next((key for key in undated if key in _TELLING_KEYS or not data.settings.history), None):
            log.warning(
                f"The previous run here had {key} = {_value(then, key)!r}. If that is another shop: {remedy}"
            )
        return False
    complaint = f"This log shares no user or item with the latest run, {latest.folder}."
    if changed and data.settings.guard.same_shop:
        raise InputError(
            f"Nothing was published. {complaint} That one had {changed[0]} = {_value(then, changed[0])!r}. "
            f"{remedy} To replace its runs, run again with --set guard.same_shop=false"
        )
    log.warning(complaint)
    return bool(changed)


def _shares_ids(run: Entry, data: Dataset) -> bool:
    """Look for the run's fallback items in this log, and failing that for some of its users."""
    if _any_in(run.read("fallback")[ITEM].combine_chunks(), data.catalogue.ids):
        return True
    rows = run.frame("recommendations").select(USER).head(_SAMPLED_ROWS)
    users = pa.array(sorted({str(row[USER]) for row in rows}), pa.string())
    return any(data.users.map(lambda block: _any_in(users, block.ids)).collect())


def _any_in(ids: pa.Array, known: pa.Array) -> bool:
    return bool((indices_of(ids.cast(pa.string()), known.cast(pa.string())) >= 0).any())


def _value(settings: dict[str, Any], key: str) -> Any:
    return reduce(lambda section, name: (section or {}).get(name), key.split("."), settings)  # type: ignore


def _undated(settings: dict[str, Any], key: str) -> str:
    return re.sub(r"\d[\dWT/:_-]{3,}", "", str(_value(settings, key)))


def _is_the_sample(settings: dict[str, Any]) -> bool:
    return str(_value(settings, "events.path")).endswith(f"/{SAMPLE}/events")
