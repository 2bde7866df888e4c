"""The settings that all models share. The text under a field is its entry in docs/settings.md and --help."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Annotated, Any, ClassVar, Literal, Self, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializationInfo,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo

from recs_core.config.secrets import is_secret, masked

Finite = Annotated[float, Field(ge=-1e6, le=1e6)]
Weight = Annotated[float, Field(ge=0, le=1e6)]
Days = Annotated[float, Field(gt=0)]
Repeats = Literal["log", "sum", "latest"]
FEATURE_KINDS = ("categorical", "multi", "numeric", "text", "vector")
NO_SECRETS = {"hides_secrets": True}  # The context in which to dump settings that others may read.


class Section(BaseModel):
    """A table of the config, which refuses keys that it does not know."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        ser_json_inf_nan="strings",
        use_attribute_docstrings=True,
    )


class Source(Section):
    """Every table that a job reads takes these keys. `{period}` in `path`, `sql` or `where` becomes the
    period's label, and `--period` is then required. Wherever a setting takes a column, it also takes
    [SQL](input.md#sql).
    """

    path: str | None = Field(None, min_length=1)
    """A file, folder or glob."""
    table: str | None = None
    """A catalog table, in place of `path`."""
    format: str | None = None
    """Any Spark source, such as `"jdbc"`, which needs no path. By default it follows the extension: CSV,
    TSV, JSON Lines, Parquet or ORC."""
    options: dict[str, str | bool | int | float] = {}
    """Handed to Spark's reader, such as `{ sep = ";", encoding = "windows-1252" }`."""
    columns: list[str] | None = None
    """Names for the columns of a CSV file without a header."""
    title_rows: int = Field(0, ge=0, le=100)
    """How many lines of a CSV file stand above its header. Empty lines do not count."""
    decimal: Literal[".", ","] = "."
    """`","` if numbers are written as `1,5`."""
    float_ids: bool | None = None
    """For text ids such as `17850.0`: `true` reads 17850, and `false` keeps them. Unset, they stop the
    job."""
    sql: str | None = None
    """[A query](input.md#sql) over `source`, the table as it was read. Its result takes its place."""
    where: str | None = None
    """SQL: the rows to keep."""

    @property
    def as_words(self) -> str:
        """The values of the settings that may name a column."""
        values = [
            x for key, x in self if key not in ("path", "table", "format", "options", "columns", "forget")
        ]
        lists = [[x] if isinstance(x, str) else x for x in values if isinstance(x, str | list | dict)]
        return "\n".join(word for words in lists for word in words)

    @property
    def is_named(self) -> bool:
        return bool(self.path or self.format or self.is_in_catalog)

    @property
    def is_in_catalog(self) -> bool:
        return bool(self.table or (self.sql and not (self.path or self.format)))

    @field_serializer("options")
    def _without_secrets(self, options: dict[str, Any], info: SerializationInfo) -> dict[str, Any]:
        def hidden(key: str, value: Any) -> Any:
            return "***" if is_secret(key) else masked(value) if isinstance(value, str) else value

        return {key: hidden(key, x) for key, x in options.items()} if info.context == NO_SECRETS else options

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if self.path and self.table:
            raise ValueError("set path or table, not both")
        return self


PathOrSource = Annotated[Source, BeforeValidator(lambda x: {"path": x} if isinstance(x, str) else x)]


class EventSettings(Source):
    """The log: a row for each time that a user had an item."""

    user: str = "user"
    """The column of user ids."""
    item: str = "item"
    """The column of item ids."""
    time: str | None = None
    """The time column. Without it the log is one period, `all`, and nothing decays."""
    time_format: str | None = None
    """`"seconds"`, `"millis"`, `"micros"`, `"nanos"` or a Spark pattern such as `"d/M/yyyy H:mm"`. ISO text
    and timestamps need none."""
    missing_ids: list[str] = [
        "NA",
        "N/A",
        "#N/A",
        "<NA>",
        "NaN",
        "nan",
        "NULL",
        "null",
        "\\N",
        "None",
        "undefined",
    ]
    """Texts that stand for no id, as an empty cell does."""
    weight: str | None = None
    """A column or SQL: how much an event counts, by default 1. At zero or less, it marks its item as seen and
    adds nothing, except as a rating."""
    id: str | None = None
    """A column that identifies an event, so that [a later delivery can correct it](input.md#events)."""
    basket: str | None = None
    """The column of orders. It adds the table [`bought_together`](shop.md#bought-together)."""
    seen: str | None = None
    """SQL: the events that make an item seen. By default all do."""
    forget: PathOrSource | None = None
    """A path or table with the user column: [users to leave out of
    everything](operations.md#forgetting-users)."""
    context: list[str] = []
    """Columns or SQL that describe an event's situation, such as `["device", "hour(time) AS hour"]`, for
    [a model that uses them](dfm.md#contexts-and-sessions)."""
    repeats: Repeats = "log"
    """A pair's weight: `"log"` is ln(1 + sum), `"sum"` the sum, and `"latest"` the last event's."""
    max_rejected: float = Field(0.05, ge=0, le=1)
    """The share of unusable rows, in any one table, above which the run stops."""

    @property
    def named_contexts(self) -> dict[str, str]:
        """Each context's SQL by its name, which is what follows a closing AS, or else the SQL itself."""
        parts = [(sql, re.fullmatch(r"(?is)(.+)\s+as\s+(\w+)\s*", sql)) for sql in self.context]
        return {named[2] if named else sql: named[1] if named else sql for sql, named in parts}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(self.named_contexts) < len(self.context):
            raise ValueError("two contexts have the same name; keep one, or end it with AS and another name")
        if self.time_format and not self.time:
            raise ValueError("time_format needs time, the name of the column that it describes")
        return self


class EntitySettings(Source):
    """The keys that the users table and the items table share."""

    id: str
    label: str | None = None
    """A column to show in summaries and reports."""
    categorical: list[str] = []
    """Feature columns with one value per row."""
    multi: dict[str, str] = {}
    """Feature columns with several values, each with its separator: `{ genres = "," }`. An array takes
    `""`."""
    numeric: list[str] = []
    """Feature columns of numbers, which are cut into deciles."""
    text: list[str] = []
    """Feature columns of free text, read as lower-cased words weighted by TF-IDF."""
    vector: list[str] = []
    """Feature columns of embeddings: arrays, or text such as `[0.1, -2]`."""

    @property
    def features(self) -> list[str]:
        return [name for kind in FEATURE_KINDS for name in getattr(self, kind)]

    @model_validator(mode="after")
    def _features_are_distinct(self) -> Self:
        if repeated := [name for name in self.features if self.features.count(name) > 1]:
            raise ValueError(f"{repeated[0]!r} is listed as a feature twice; keep one")
        return self


class UserSettings(EntitySettings):
    """An optional table of users. A listed user needs no events."""

    id: str = "user"
    """The column of user ids."""


class ItemSettings(EntitySettings):
    """An optional table of items. It takes `label` and the feature columns as `[users]` does."""

    id: str = "item"
    """The column of item ids. A listed item needs no events."""
    price: str | None = None
    """A column or SQL: what an item costs. A backtest then also reports money."""


class PeriodSettings(Section):
    """The calendar. The latest period may still be open, so a monthly config can run every night."""

    length: Literal["hour", "day", "week", "month", "year"] = "month"
    """`hour`, `day`, `week` (ISO), `month` or `year`."""
    timezone: str = "UTC"
    """The IANA zone of the periods, and of times that name no zone."""

    @field_validator("timezone")
    @classmethod
    def _is_known(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError("use a zone's IANA name, such as 'UTC' or 'Europe/London'") from None
        return name


class OutputSettings(Section):
    """What is published, and [the rules](rules.md) that its lists obey."""

    path: str = Field("out", min_length=1)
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

    @field_validator("table")
    @classmethod
    def _is_a_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[\w-]+(\.[\w-]+){0,2}", name.replace("{model}", "x")):
            raise ValueError("use letters, digits and underscores, as in 'shop.{model}_lists'")
        return name


class HistorySettings(Section):
    """An optional [store of events](operations.md#history), so that a delivery need hold only what is new."""

    path: str = Field(min_length=1)
    """A folder in which to store the events. Needs `events.time` or `events.id`."""
    keep_periods: int | None = Field(None, ge=1, le=100_000)
    """How many periods to keep, the current one included. By default all stay."""
    grace_days: float = Field(14, ge=0, le=36_500)
    """For how long expired events and dropped deliveries stay on disk, so that a slip can be undone."""


class CatalogDestination(Section):
    """Tables in Spark's catalog."""

    prefix: str = "recs_"
    """What stands before each table's name, with any database: `"shop.{model}_"`."""


def _variable_name(text: str) -> str:
    if not text.isidentifier():
        raise ValueError("it takes the name of an environment variable, and not the URL that this holds")
    return text


VariableName = Annotated[str, AfterValidator(_variable_name)]


class PostgresDestination(Section):
    """Tables in Postgres."""

    url_env: VariableName
    """The environment variable that holds the URL, which is like `postgresql://user:password@host/shop`."""
    prefix: str = "recs_"
    """What stands before each table's name, with any schema: `"shop.{model}_"`."""


class RedisDestination(Section):
    """Hashes in Redis."""

    url_env: VariableName
    """The environment variable that holds the URL, which is like `redis://:password@host:6379/0`."""
    prefix: str = "recs:"
    """What stands before each hash's key, such as `"shop:{model}:"`."""


class DeliverSettings(Section):
    """[Where the lists go](delivery.md) once a run is published."""

    postgres: PostgresDestination | None = None
    redis: RedisDestination | None = None
    catalog: CatalogDestination | None = None


class GuardSettings(Section):
    """When to [refuse a delivery](operations.md#the-guard) that looks broken. 0 turns a check off."""

    events: float = Field(0.25, ge=0, le=1)
    """Stop if the log's last week has less than this share of the previous run's events."""
    users: float = Field(0.5, ge=0, le=1)
    """Stop if there is less than this share of the previous run's users to serve, or no list at all."""
    same_shop: bool = True
    """Stop if the latest run in `output.path` is from another source, with other users and items."""


class RankerSettings(Section):
    """[The ranker](ranker.md), which learns from the log's last period how to weigh a model's signals."""

    enabled: bool | None = None
    """Unset, it is on, unless the config [sets a blend of its own](ranker.md#when-the-fixed-blend-stays)."""
    horizon_days: Days | None = None
    """It learns to foresee this many days. Unset, that is one period."""
    where: str | None = None
    """SQL: the events to aim for, such as `"kind = 'buy'"`. Unset, all with a weight above zero."""
    signals: list[str] = []
    """Columns of numbers in the items table to learn from as well, such as `["margin"]`."""


class ModelSettings(Section):
    """The section of one model."""

    # A config that sets any of these keys of the section has chosen its own blend over the ranker.
    blend_keys: ClassVar[tuple[str, ...]] = ()

    @property
    def sets_its_blend(self) -> bool:
        def is_set(section: Any, name: str, *inner: str) -> bool:
            return name in section.model_fields_set and (not inner or is_set(getattr(section, name), *inner))

        return any(is_set(self, *key.split(".")) for key in self.blend_keys)

    @property
    def why_not_ranked(self) -> str | None:
        """The reason, if these settings give the model's scores a meaning that a ranker would lose."""
        return None

    @property
    def has_state_per_event(self) -> bool:
        """Whether a fit may hold a vector for each event, which needs smaller blocks."""
        return False


class ContextSettings(ModelSettings):
    """The section of a model whose lists depend on `events.context`."""

    context: dict[str, str | int | bool] = {}
    """The context to recommend for, such as `{ device = "phone" }`."""
    requests: Source | None = None
    """A table with a user column, named `user` or as in the events, and a column per context:
    [a list for each row](dfm.md#contexts-and-sessions)."""

    def usual_context(self, names: Iterable[str]) -> dict[str, str | None]:
        """Return the context that lists are for unless a request says otherwise, as Spark would write it."""
        given = {name: str(x).lower() if isinstance(x, bool) else str(x) for name, x in self.context.items()}
        return {name: given.get(name) for name in names}


class Config(Section):
    """The sections that the core reads. `recs_core.Settings` adds those of the models, and the rules'
    keys."""

    seed: int = Field(0, ge=0)
    """Fixes every random choice. The same input, settings and number of cores give the same tables."""
    events: EventSettings = EventSettings()
    users: UserSettings | None = None
    items: ItemSettings | None = None
    period: PeriodSettings = PeriodSettings()
    output: OutputSettings = OutputSettings()
    history: HistorySettings | None = None
    deliver: DeliverSettings = DeliverSettings()
    guard: GuardSettings = GuardSettings()
    ranker: RankerSettings = RankerSettings()

    @model_validator(mode="after")
    def _settles_whether_to_rank(self) -> Self:
        """Write the answer down, since a copy or a manifest holds every key, whether it was set or not."""
        if self.ranker.signals and not self.items:
            raise ValueError("ranker.signals needs [items], the table that has those columns")
        if self.ranker.enabled is None:
            has_blend = any(x.sets_its_blend for x in sections_in(self) if isinstance(x, ModelSettings))
            vars(self)["ranker"] = self.ranker.model_copy(update={"enabled": not has_blend})
        return self

    @model_validator(mode="after")
    def _history_can_tell_events_apart(self) -> Self:
        if self.history and not (self.events.time or self.events.id):
            raise ValueError("[history] needs events.time or events.id, to know which events it has")
        if self.history and self.history.keep_periods and not self.events.time:
            raise ValueError("history.keep_periods needs events.time")
        return self

    @property
    def uses_catalog(self) -> bool:
        return bool(self.output.table or self.deliver.catalog) or any(
            isinstance(x, Source) and x.is_in_catalog for x in sections_in(self)
        )

    def value(self, key: str) -> Any:
        """Look up a dotted key. A key of a table that is not set gives None."""
        return reduce(lambda section, name: section and getattr(section, name), key.split("."), self)

    def changed(self, changes: dict[str, Any]) -> Self:
        """Return a checked copy with new values for these dotted keys."""
        tree = self.model_dump()
        for key, value in changes.items():
            *parents, name = key.split(".")
            reduce(dict.__getitem__, parents, tree)[name] = value
        return self.model_validate(tree)

    def as_json(self) -> dict[str, Any]:
        return json.loads(self.model_dump_json(exclude_none=True, context=NO_SECRETS))


def feature_keys(table: str) -> list[str]:
    return [f"{table}.{kind}" for kind in FEATURE_KINDS]


def sections_in(section: Section) -> Iterator[Section]:
    """Yield the section, and all those within it."""
    yield section
    for _, value in section:
        if isinstance(value, Section):
            yield from sections_in(value)


def section_type(field: FieldInfo) -> type[Section] | None:
    """Return the kind of section that a field holds, or None if it holds a plain value."""
    kind: Any = field.annotation
    while get_args(kind):
        kind = get_args(kind)[0]
    return kind if isinstance(kind, type) and issubclass(kind, Section) else None
