"""The whole config, and the checks that span several of its sections."""

import json
from typing import Any, Self

from pydantic import Field, model_validator

from recs_core.config.dfm import DfmSettings
from recs_core.config.evaluation import EvaluationSettings
from recs_core.config.fire import FireSettings
from recs_core.config.lists import ExperimentSettings, ListName, ListSettings
from recs_core.config.ranker import RankerSettings
from recs_core.config.runs import (
    GuardSettings,
    HistorySettings,
    OutputSettings,
    PeriodSettings,
    UpdateSettings,
)
from recs_core.config.section import NO_SECRETS, Section, sections_in
from recs_core.config.sinks import DeliverSettings
from recs_core.config.sources import EventSettings, ItemSettings, Source, UserSettings


class Settings(Section):
    """A whole config. Sections may be given as dicts: `Settings(fire={"rank": 64})`."""

    seed: int = Field(0, ge=0)
    """Fixes every random choice. The same input, settings and number of cores give the same tables."""
    events: EventSettings = EventSettings()
    users: UserSettings | None = None
    items: ItemSettings | None = None
    period: PeriodSettings = PeriodSettings()
    output: OutputSettings = OutputSettings()
    lists: dict[ListName, ListSettings] = {}
    experiment: ExperimentSettings | None = None
    history: HistorySettings | None = None
    update: UpdateSettings = UpdateSettings()
    deliver: DeliverSettings = DeliverSettings()
    guard: GuardSettings = GuardSettings()
    ranker: RankerSettings = RankerSettings()
    fire: FireSettings = FireSettings()
    dfm: DfmSettings = DfmSettings()
    evaluation: EvaluationSettings = EvaluationSettings()

    @property
    def uses_catalog(self) -> bool:
        """Whether a job reads or writes a table in Spark's catalog, and so needs Hive support."""
        sources = [section for section in sections_in(self) if isinstance(section, Source)]
        reads_catalog = any(source.is_in_catalog for source in sources)
        return reads_catalog or bool(self.output.table or self.deliver.catalog)

    @property
    def allows_repeats(self) -> bool:
        """Whether a list can hold an item that its user has had."""
        # Seen items may be allowed or come back after some days, or only some events may count as seen.
        return not self.output.exclude_seen or bool(self.output.exclude_seen_days or self.events.seen)

    def top_n_of(self, list_name: str) -> int:
        """Return the length of the lists that the section `[lists.NAME]` asks for."""
        return self.lists[list_name].top_n or self.output.top_n

    def value(self, key: str) -> Any:
        """Look up a dotted key, such as "items.label". A key of a section that is not set gives None."""
        found: Any = self
        for name in key.split("."):
            if found is None:
                return None
            found = getattr(found, name)
        return found

    def changed(self, changes: dict[str, Any]) -> Self:
        """Return a validated copy with new values for these dotted keys."""
        tree = self.model_dump()
        for key, value in changes.items():
            *parents, name = key.split(".")
            section = tree
            for parent in parents:
                section = section[parent]
            section[name] = value
        return self.model_validate(tree)

    def as_json(self) -> dict[str, Any]:
        """Return the settings as a manifest holds them, with no secrets."""
        return json.loads(self.model_dump_json(exclude_none=True, context=NO_SECRETS))

    @model_validator(mode="after")
    def _history_can_tell_events_apart(self) -> Self:
        """Refuse a history for events without a time or an id, which tell new events from stored ones."""
        if self.history and not (self.events.time or self.events.id):
            raise ValueError("[history] needs events.time or events.id, to know which events it has")
        return self

    @model_validator(mode="after")
    def _seen_items_are_set_one_way(self) -> Self:
        """Refuse a number of days after which seen items come back, if they are not left out at all."""
        if self.output.exclude_seen_days and not self.output.exclude_seen:
            raise ValueError("output.exclude_seen_days needs exclude_seen = true; remove one of the two")
        return self

    @model_validator(mode="after")
    def _durations_have_times(self) -> Self:
        """Refuse the settings that count days or periods, if the events have no times."""
        for key in (
            "experiment.control",
            "history.keep_periods",
            "items.published",
            "output.active_days",
            "output.rest_periods",
            "output.exclude_seen_days",
        ):
            if self.value(key) and not self.events.time:
                raise ValueError(f"{key} needs events.time")
        return self

    @model_validator(mode="after")
    def _item_columns_are_named(self) -> Self:
        """Refuse the ranker's extra signals without an items table, and a half-configured category cap."""
        if self.ranker.signals and not self.items:
            raise ValueError("ranker.signals needs [items], the table that has those columns")
        has_categories = bool(self.items and self.items.category)
        if has_categories != bool(self.output.max_per_category):
            raise ValueError("set both output.max_per_category and items.category, or neither")
        return self

    @model_validator(mode="after")
    def _both_sides_have_markets(self) -> Self:
        """Refuse markets for only the users or only the items, since a user and an item must share one."""
        users_have_markets = bool(self.users and self.users.market)
        items_have_markets = bool(self.items and self.items.market)
        if users_have_markets != items_have_markets:
            raise ValueError("set market in both [users] and [items], or in neither")
        return self

    @model_validator(mode="after")
    def _new_item_slots_can_be_filled(self) -> Self:
        """Refuse places reserved for items without events, if too many or if items have no features."""
        if self.output.new_item_slots > self.output.top_n:
            raise ValueError("output.new_item_slots cannot be more than top_n")
        if self.output.new_item_slots and not (self.items and self.items.features):
            raise ValueError("output.new_item_slots needs features in [items], to match new items with users")
        return self

    @model_validator(mode="after")
    def _named_lists_can_be_made(self) -> Self:
        """Refuse a `[lists.NAME]` whose columns or length do not fit the other sections."""
        for name, named_list in self.lists.items():
            if (named_list.eligible or named_list.per) and not self.items:
                raise ValueError(f"[lists.{name}] needs [items], the table that has its columns")
            if self.items and named_list.per in self.items.multi:
                raise ValueError(f"lists.{name}.per needs one value for each item, and is in items.multi")
            if self.output.new_item_slots > self.top_n_of(name):
                raise ValueError(f"output.new_item_slots cannot be more than lists.{name}.top_n")
        return self
