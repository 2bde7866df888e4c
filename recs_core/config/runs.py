"""The sections that shape a scheduled run: `[period]`, `[output]`, `[history]`, `[update]` and `[guard]`."""

import re
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field, field_validator

from recs_core.config.section import Days, Section, Uri
from recs_core.config.sources import PathOrSource


class PeriodSettings(Section):
    """The calendar. The latest period may still be open, so a monthly config can run every night."""

    length: Literal["hour", "day", "week", "month", "year"] = "month"
    """`hour`, `day`, `week` (ISO), `month` or `year`."""
    timezone: str = "UTC"
    """The IANA zone of the periods, and of times that name no zone."""

    @field_validator("timezone")
    @classmethod
    def _is_known(cls, name: str) -> str:
        """Refuse a `period.timezone` that the time zone database lacks."""
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError("use a zone's IANA name, such as 'UTC' or 'Europe/London'") from None
        return name


class OutputSettings(Section):
    """What is published, and [the rules](rules.md) that its lists obey."""

    path: Uri = "out"
    """Where runs are published."""
    top_n: int = Field(20, ge=1, le=10_000)
    """The length of every list, up to 10,000."""
    audience_size: int | None = Field(None, ge=1, le=100_000)
    """Adds the table [`audiences`](shop.md#audiences), with so many users for each item."""
    keep_runs: int = Field(3, ge=1)
    """After a run is published, so many stay, and those that warm starts or `rest_periods` need."""
    table: str | None = None
    """[A view in the catalog](delivery.md#the-catalog) on the latest lists, such as
    `"shop.{model}_lists"`."""
    save_model: bool = False
    """Keep all of the model in the run, so that [Python can load it](python.md)."""
    exclude_seen: bool = True
    """Leave out the items that a user has had."""
    exclude_seen_days: Days | None = None
    """After this many days, a seen item may come back."""
    exclude: PathOrSource | None = None
    """A path or table of user and item pairs never to recommend."""
    active_days: Days | None = None
    """Serve only users with an event this recently, and new ones."""
    max_per_category: int | None = Field(None, ge=1, le=10_000)
    """The most items of one `items.category` in a list."""
    new_item_slots: int = Field(0, ge=0, le=10_000)
    """How many of a list's last places are kept for [items without events](rules.md#new-items)."""
    rest_periods: int = Field(0, ge=0, le=100)
    """Leave out [what the runs of this many earlier periods recommended](rules.md#not-again-so-soon)."""
    variety: float = Field(0, ge=0, le=1)
    """From 0, the most accurate lists, to 1, [the most varied](rules.md#variety)."""
    min_because_strength: float = Field(0.2, ge=0, le=1)
    """`because` is null unless an item has [a link this strong](rules.md#reasons), from 0 to 1."""

    @field_validator("table")
    @classmethod
    def _is_a_name(cls, name: str | None) -> str | None:
        """Refuse an `output.table` that is no catalog name of up to three parts. It may hold `{model}`."""
        if name is not None and not re.fullmatch(r"[\w-]+(\.[\w-]+){0,2}", name.replace("{model}", "x")):
            raise ValueError("use letters, digits and underscores, as in 'shop.{model}_lists'")
        return name


class HistorySettings(Section):
    """An optional [store of events](operations.md#history), so that a delivery need hold only what is new."""

    path: Uri
    """A folder in which to store the events. Needs `events.time` or `events.id`."""
    keep_periods: int | None = Field(None, ge=1, le=100_000)
    """How many periods to keep, the current one included. By default all stay."""
    grace_days: float = Field(14, ge=0, le=36_500)
    """For how long expired events and dropped deliveries stay on disk, so that a slip can be undone."""


class UpdateSettings(Section):
    """With `[history]`, a run [updates the latest run](updates.md) where it can."""

    refit_days: float = Field(14, ge=0)
    """Refit once the log has grown by more than this many days since the last refit."""
    max_loss: float = Field(0.01, ge=0, le=1)
    """The share of fresh lists' expected hits that carrying may cost. With 0, every list is made anew."""
    min_users: int = Field(20_000, ge=0)
    """With fewer users to serve, every list is made anew, since that takes only seconds."""


class GuardSettings(Section):
    """When to [refuse a run](guard.md) that looks broken. 0 or false turns a check off."""

    events: float = Field(0.25, ge=0, le=1)
    """Stop if the log's last week has less than this share of the previous run's events for each day that has
    any."""
    log: float = Field(0.5, ge=0, le=1)
    """Stop if the whole log has less than this share of the previous run's events. Smaller losses stop a run
    too if they are of days that the log still covers, or follow from a changed `history.keep_periods`."""
    new_rows: float = Field(0.1, ge=0, le=1)
    """Stop if the source's new rows give less than this share of the events that so many rows usually give,
    or if far more of them than usual are rejected."""
    silent_days: float | None = Field(None, ge=0)
    """Stop if no run has seen a new event for this many days. By default the limit follows the log's own
    longest silence."""
    dates: bool = True
    """Stop if the log ends earlier than the previous run's did, or leaps ahead by over 90 days."""
    tables: float = Field(0.8, ge=0, le=1)
    """Stop if the items table, the users table or `output.exclude` has less than this share of the previous
    run's rows."""
    users: float = Field(0.5, ge=0, le=1)
    """Stop if there is less than this share of the previous run's users with a list, or no list at all."""
    lists: float = Field(0.5, ge=0, le=1)
    """Stop if there is less than this share of the previous run's eligible items, or of the places that its
    average list filled."""
    same_shop: bool = True
    """Stop if the events do not fit the history, or the latest run in `output.path`, as another shop's would
    not."""
