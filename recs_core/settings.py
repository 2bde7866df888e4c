"""Every setting, with its type and default. docs/settings.md says what each one does."""

import json
import re
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

Finite = Annotated[float, Field(ge=-1e6, le=1e6)]
Weight = Annotated[float, Field(ge=0, le=1e6)]
Days = Annotated[float, Field(gt=0)]
Neighbours = Annotated[int, Field(ge=0, le=100_000)]
PeriodLength = Literal["hour", "day", "week", "month", "year"]
Repeats = Literal["log", "sum", "latest"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, ser_json_inf_nan="strings")


class Source(Section):
    path: str | None = Field(None, min_length=1)
    table: str | None = None
    format: str | None = None
    options: dict[str, str | bool | int | float] = {}
    columns: list[str] | None = None
    title_rows: int = Field(0, ge=0, le=100)
    decimal: Literal[".", ","] = "."
    float_ids: bool | None = None
    where: str | None = None

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if self.path and self.table:
            raise ValueError("set path or table, not both")
        return self


PathOrSource = Annotated[Source, BeforeValidator(lambda x: {"path": x} if isinstance(x, str) else x)]


class EventSettings(Source):
    user: str = "user"
    item: str = "item"
    time: str | None = None
    time_format: str | None = None
    weight: str | None = None
    id: str | None = None
    seen: str | None = None
    forget: PathOrSource | None = None
    context: list[str] = []
    repeats: Repeats = "log"
    max_rejected: float = Field(0.05, ge=0, le=1)

    @property
    def named_contexts(self) -> dict[str, str]:
        """Each context's SQL by its name, which is what follows a closing AS, or else the SQL itself."""
        parts = [(sql, re.fullmatch(r"(?is)(.+)\s+as\s+(\w+)\s*", sql)) for sql in self.context]
        return {named[2] if named else sql: named[1] if named else sql for sql, named in parts}

    @model_validator(mode="after")
    def _contexts_are_distinct(self) -> Self:
        if len(self.named_contexts) < len(self.context):
            raise ValueError("two contexts have the same name; keep one, or end it with AS and another name")
        return self

    @model_validator(mode="after")
    def _format_has_a_column(self) -> Self:
        if self.time_format and not self.time:
            raise ValueError("time_format needs time, the name of the column that it describes")
        return self


class EntitySettings(Source):
    id: str
    label: str | None = None
    categorical: list[str] = []
    multi: dict[str, str] = {}
    numeric: list[str] = []
    text: list[str] = []
    vector: list[str] = []
    market: str | None = None

    @property
    def features(self) -> list[str]:
        return [*self.categorical, *self.multi, *self.numeric, *self.text, *self.vector]

    @model_validator(mode="after")
    def _features_are_distinct(self) -> Self:
        if repeated := [name for name in self.features if self.features.count(name) > 1]:
            raise ValueError(f"{repeated[0]!r} is listed as a feature twice; keep one")
        return self


class UserSettings(EntitySettings):
    id: str = "user"


class ItemSettings(EntitySettings):
    id: str = "item"
    eligible: str | None = None
    category: str | None = None


class PeriodSettings(Section):
    length: PeriodLength = "month"
    timezone: str = "UTC"

    @field_validator("timezone")
    @classmethod
    def _is_known(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError("use a zone's IANA name, such as 'UTC' or 'Europe/London'") from None
        return name


class OutputSettings(Section):
    path: str = Field("out", min_length=1)
    top_n: int = Field(20, ge=1, le=10_000)
    exclude_seen: bool = True
    exclude_seen_days: Days | None = None
    exclude: PathOrSource | None = None
    max_per_category: int | None = Field(None, ge=1, le=10_000)
    active_days: Days | None = None
    new_item_slots: int = Field(0, ge=0, le=10_000)
    keep_runs: int = Field(3, ge=1)
    table: str | None = None
    save_model: bool = False

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.exclude_seen_days and not self.exclude_seen:
            raise ValueError("exclude_seen_days needs exclude_seen = true; remove one of the two")
        if self.new_item_slots > self.top_n:
            raise ValueError("new_item_slots cannot be more than top_n")
        return self

    @field_validator("table")
    @classmethod
    def _is_a_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[\w-]+(\.[\w-]+){0,2}", name.replace("{model}", "x")):
            raise ValueError("use letters, digits and underscores, as in 'shop.{model}_lists'")
        return name


class HistorySettings(Section):
    path: str = Field(min_length=1)
    keep_periods: int | None = Field(None, ge=1, le=100_000)


class GuardSettings(Section):
    events: float = Field(0.25, ge=0, le=1)
    users: float = Field(0.5, ge=0, le=1)


class UserSide(Section):
    weight: Weight = 0.2
    threshold: float = Field(0.6, ge=0, le=1)
    neighbours: Neighbours = 300
    coefficients: list[Finite] = Field([0, 1], min_length=1)


class ItemSide(UserSide):
    threshold: float = Field(0.55, ge=0, le=1)


class FireSettings(Section):
    half_life_days: Days = 15
    decay: Literal["exponential", "linear"] = "exponential"
    rank: int = Field(128, ge=1, le=2048)
    svd_passes: int = Field(3, ge=1)
    neighbours: Neighbours = 300
    low_pass: Weight = 0.3
    max_user_items: int = Field(5000, ge=0)
    history_weight: Weight = 1.0
    repeat_weight: Weight = 0.0
    trend_weight: Weight = 0.2
    trend_power: float = Field(0.25, ge=0, le=10)
    trend_half_life_days: Days = 7
    blend: Literal["scaled", "raw"] = "scaled"
    warm_start: bool = True
    user_side: UserSide = UserSide()
    item_side: ItemSide = ItemSide()


class DfmSettings(Section):
    objective: Literal["ranking", "rating"] = "ranking"
    bits: int = Field(64, ge=8, le=256, multiple_of=8)
    session: int = Field(0, ge=0, le=50)
    rerank: int = Field(200, ge=0, le=10_000)
    half_life_days: Days = 60
    warm_start: bool = True
    scale: float | None = Field(None, ge=1e-6, le=1e3)
    confidence: Weight | None = None
    penalty: Weight | None = None
    balance: Weight | None = None
    side_weight: float = Field(0.3, gt=0, le=100)
    rounds: int = Field(8, ge=1, le=100)
    context: dict[str, str | int | bool] = {}
    requests: Source | None = None


class EvaluationSettings(Section):
    models: list[Literal["fire", "dfm", "trending", "popular", "repeats", "als", "bias"]] = [
        "fire",
        "dfm",
        "trending",
        "popular",
    ]
    periods: int = Field(1, ge=1, le=1000)
    k: list[Annotated[int, Field(ge=1, le=10_000)]] = Field([5, 10, 20], min_length=1)
    min_weight: Finite | None = None
    where: str | None = None
    test: Source | None = None
    candidates: Literal["catalogue", "rated"] = "catalogue"
    recommendations: Source | None = None
    als: dict[str, bool | int | float | str] = {}
    trials: int = Field(60, ge=1)

    @property
    def headline_k(self) -> int:
        """The k that verdicts and tuning go by: the one nearest to 10."""
        return min(sorted(self.k), key=lambda k: abs(k - 10))

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not (self.models or self.recommendations):
            raise ValueError("name at least one model")
        if len(set(self.models)) < len(self.models) or len(set(self.k)) < len(self.k):
            raise ValueError("models and k may hold each value once")
        return self


class Settings(Section):
    """A whole config. Sections may be given as dicts: `Settings(fire={"rank": 64})`."""

    seed: int = Field(0, ge=0)
    events: EventSettings = EventSettings()
    users: UserSettings | None = None
    items: ItemSettings | None = None
    period: PeriodSettings = PeriodSettings()
    output: OutputSettings = OutputSettings()
    history: HistorySettings | None = None
    guard: GuardSettings = GuardSettings()
    fire: FireSettings = FireSettings()
    dfm: DfmSettings = DfmSettings()
    evaluation: EvaluationSettings = EvaluationSettings()

    @property
    def allows_repeats(self) -> bool:
        """Whether a list can hold an item that its user has had."""
        return not self.output.exclude_seen or bool(self.output.exclude_seen_days or self.events.seen)

    @property
    def uses_catalog(self) -> bool:
        events, output, evaluation = self.events, self.output, self.evaluation
        named = [events, events.forget, self.users, self.items, output, output.exclude, self.dfm.requests]
        return any(x and x.table for x in (*named, evaluation.test, evaluation.recommendations))

    @model_validator(mode="after")
    def _rules_have_what_they_need(self) -> Self:
        output, users, items = self.output, self.users or UserSettings(), self.items or ItemSettings()
        if bool(users.market) != bool(items.market):
            raise ValueError("set market in both [users] and [items], or in neither")
        if bool(output.max_per_category) != bool(items.category):
            raise ValueError("set both output.max_per_category and items.category, or neither")
        if (output.exclude_seen_days or output.active_days) and not self.events.time:
            raise ValueError("output.exclude_seen_days and output.active_days need events.time")
        if output.new_item_slots and not items.features:
            raise ValueError("output.new_item_slots needs features in [items], to match new items with users")
        return self

    @model_validator(mode="after")
    def _history_can_tell_events_apart(self) -> Self:
        if self.history and not (self.events.time or self.events.id):
            raise ValueError("[history] needs events.time or events.id, to know which events it has")
        if self.history and self.history.keep_periods and not self.events.time:
            raise ValueError("history.keep_periods needs events.time")
        return self

    def as_json(self) -> dict[str, Any]:
        return json.loads(self.model_dump_json(exclude_none=True))
