"""Whether a run updates the latest run or refits, and why. docs/updates.md lists the reasons for users."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from recs_core.config.periods import DAY, Period
from recs_core.config.settings import Settings
from recs_core.config.sources import Source
from recs_core.dataset.building import CheckedTables
from recs_core.inputs.watermarks import Watermark
from recs_core.model import Model
from recs_core.night.checkpoint import Checkpoint
from recs_core.runs.erasure_notes import noted_users
from recs_core.storage.entries import Entry

_MAX_GROWTH = 0.25  # Of the log at the last refit. The ranker and most factors have not seen the rest.

# A change to these settings needs no refit. Any other does, present or future. Where a table is and how it is
# read does not matter, since an update notices every change to its rows.
_HARMLESS_KEYS = (
    *("history", "update", "guard", "deliver", "evaluation"),
    *("output.path", "output.keep_runs", "output.table", "output.exclude"),
    *("events.forget", "events.max_rejected", "events.time_format", "users.label", "items.label"),
    *(f"{section}.{key}" for section in ("events", "users", "items") for key in Source.model_fields),
)
_MODEL_SECTIONS = ("fire", "dfm")


class Decision(NamedTuple):
    """The run to update, or else why there must be a refit."""

    checkpoint: Checkpoint | None
    reason: str = ""  # It ends a sentence that has "since".

    @property
    def watermark(self) -> Watermark | None:
        return self.checkpoint.watermark if self.checkpoint else None


def why_never_updated(model_class: type[Model], settings: Settings) -> str | None:
    """Say why every run with these settings refits, and so stores nothing for an update."""
    if not settings.history:
        return "there is no [history]"
    if reason := model_class.why_not_updated(settings):
        return reason
    warm_start = f"{model_class.name}.warm_start"
    return None if settings.value(warm_start) else f"{warm_start} is false"


def decide(
    model_class: type[Model], latest: Entry | None, settings: Settings, period: Period | None, refit: bool
) -> Decision:
    """Decide what can be decided before the input is read. `refit` says whether --refit was given."""
    if reason := why_never_updated(model_class, settings):
        return Decision(None, reason)
    if refit:
        return Decision(None, "--refit was given")
    if latest is None:
        return Decision(None, "there is no earlier run")
    checkpoint = Checkpoint.of(latest)
    if checkpoint is None:
        return Decision(None, "the latest run stored nothing for an update")
    if period is not None and period.end <= checkpoint.watermark.latest:
        return Decision(None, "the latest run has events from after this period")
    if "amended" in latest.manifest or noted_users(latest):
        return Decision(None, "users have been forgotten since the latest run was made")
    if key := _changed_key(model_class, Settings.model_validate(latest.manifest["settings"]), settings):
        return Decision(None, f"{key} has changed")
    return Decision(checkpoint)


def confirm(decision: Decision, tables: CheckedTables) -> Decision:
    """Keep a decision to update only if the input, which has now been read, allows it."""
    checkpoint = decision.checkpoint
    if checkpoint is None:
        return decision
    events = tables.events
    assert events.growth is not None
    if not events.growth.has_earlier_events:
        return Decision(None, "some of the latest run's events have left the log, or were corrected")

    last_refit = checkpoint.last_refit
    refit_days = tables.settings.update.refit_days
    days = (events.latest - last_refit.latest) / DAY
    if days > refit_days:
        return Decision(None, f"the log has moved on by {days:,.1f} days since the last refit")
    # Weights decay up to the period's start, so a new month ages them all by a month at once.
    if events.period.start - last_refit.period_start > refit_days * DAY:
        return Decision(None, f"the period {events.period.label} has begun")
    growth = events.rows / last_refit.rows - 1
    if growth > _MAX_GROWTH:
        return Decision(None, f"the log has grown by {growth:.0%} since the last refit")

    earlier_items = checkpoint.catalogue
    is_gone = tables.catalogue.index.find(earlier_items.ids) < 0
    if (is_gone & ~earlier_items.is_new).any():  # An item with events can only have changed its id.
        return Decision(None, "some items' ids are now spelled differently")
    return Decision(checkpoint, f"the log has only grown, by {growth:.1%} since the last refit")


def _changed_key(model_class: type[Model], earlier: Settings, settings: Settings) -> str | None:
    """Return the first setting that shapes the model or its lists, and that differs between two runs."""
    ignored_keys = {*_HARMLESS_KEYS, *_MODEL_SECTIONS} - {model_class.name}
    return next(_differing_keys(earlier.as_json(), settings.as_json(), ignored_keys), None)


def _differing_keys(
    earlier: dict[str, Any], current: dict[str, Any], ignored_keys: set[str], prefix: str = ""
) -> Iterator[str]:
    """Yield the dotted keys whose values differ between two configs, or two of their sections."""
    for name in sorted(earlier.keys() | current.keys()):
        key = prefix + name
        earlier_value = earlier.get(name)
        value = current.get(name)
        if key in ignored_keys:
            continue
        if isinstance(earlier_value, dict) and isinstance(value, dict):
            yield from _differing_keys(earlier_value, value, ignored_keys, f"{key}.")
        elif earlier_value != value:
            yield key
