"""The sections that describe the user's tables: `[events]`, `[users]` and `[items]`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SerializationInfo, field_serializer, model_validator

from recs_core.config.secrets import public_option
from recs_core.config.section import NO_SECRETS, Section, Uri

Repeats = Literal["log", "sum", "latest"]
FEATURE_KINDS = ("categorical", "multi", "numeric", "text", "vector")
_KEYS_WITHOUT_COLUMNS = (
    "path",
    "table",
    "format",
    "options",
    "columns",
    "decimal",
    "forget",
    "time_format",
    "missing_ids",
    "repeats",
    "user_spellings",
    "item_spellings",
)


class Source(Section):
    """Every table that a job reads takes these keys. `{period}` in `path`, `sql` or `where` becomes the
    period's label, and `--period` is then required. Wherever a setting takes a column, it also takes
    [SQL](input.md#sql).
    """

    path: Uri | None = None
    """A file, folder or glob."""
    table: str | None = None
    """A catalog table, in place of `path`."""
    format: str | None = None
    """Any Spark source, such as `"jdbc"`, which needs no path. By default the first file's extension
    or first bytes choose CSV, JSON, Parquet or ORC."""
    options: dict[str, str | bool | int | float] = {}
    """Handed to Spark's reader, such as `{ encoding = "windows-1252" }`."""
    columns: list[str] | None = None
    """Names for the columns of a CSV file without a header."""
    title_rows: int = Field(0, ge=0, le=100)
    """How many lines of a CSV file stand above its header, or its first row. Empty lines do not count. A
    title above a header is [found without it](input.md#csv)."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of numbers in text. In CSV it is [found without it](input.md#csv), and otherwise a
    point is assumed."""
    float_ids: bool | None = None
    """For text ids such as `17850.0`: `true` reads 17850, and `false` keeps them. Unset, they stop the
    job."""
    sql: str | None = None
    """[A query](input.md#sql) over `source`, the table as it was read. Its result takes its place."""
    where: str | None = None
    """SQL: the rows to keep. A user or an item whose rows are all left out of its table is in no output."""

    def option(self, name: str) -> str | None:
        """Return a reader's option as lower-cased text, or None. Spark ignores the case of its name too."""
        values = [value for key, value in self.options.items() if key.lower() == name.lower()]
        return str(values[-1]).lower() if values else None

    @property
    def column_expressions(self) -> str:
        """The `expressions`, a line each, to search for the columns in use."""
        return "\n".join(self.expressions)

    @property
    def expressions(self) -> list[str]:
        """All the column names and SQL in this section."""
        lines: list[str] = []
        for key, value in self:
            # Keys such as `path` and `options` could hold a column's name only by chance.
            if key in _KEYS_WITHOUT_COLUMNS:
                continue
            if isinstance(value, str):
                lines.append(value)
            elif isinstance(value, list | dict):
                # Of a dict, such as `multi`, this takes the keys, which are the columns.
                lines.extend(value)
        return lines

    @property
    def is_named(self) -> bool:
        """Whether the section says where its table is. A Python caller passes a DataFrame instead."""
        # A format such as JDBC has its address in `options`, and no path.
        return bool(self.path or self.format or self.is_in_catalog)

    @property
    def is_in_catalog(self) -> bool:
        """Whether the rows come from Spark's catalog: by `table`, or by `sql` with no other source set."""
        return bool(self.table or (self.sql and not (self.path or self.format)))

    @field_serializer("options")
    def _without_secrets(self, options: dict[str, Any], info: SerializationInfo) -> dict[str, Any]:
        """Hide all but the harmless options, if the dump asks for that, as a manifest's does."""
        if info.context != NO_SECRETS:
            return options
        return {key: public_option(key, value) for key, value in options.items()}

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        """Refuse a section that names both files and a catalog table to read."""
        if self.path and self.table:
            raise ValueError("set path or table, not both")
        return self


def _path_as_source(value: object) -> object:
    """Let a setting that takes a table be a bare path: "a.csv" stands for `{ path = "a.csv" }`."""
    return {"path": value} if isinstance(value, str) else value


PathOrSource = Annotated[Source, BeforeValidator(_path_as_source)]


class EventSettings(Source):
    """The log: a row for each time that a user had an item."""

    user: str = "user"
    """The column of user ids."""
    item: str = "item"
    """The column of item ids."""
    time: str | None = None
    """The time column. Without it the log is one period, `all`, and nothing decays."""
    time_format: str | None = None
    """`"seconds"`, `"millis"`, `"micros"`, `"nanos"`, `"spreadsheet"` or a Spark pattern such as
    `"d/M/yyyy H:mm"`. It is needed only if [the times can be read in two ways](input.md#times)."""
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
    user_spellings: Literal["same", "different"] | None = None
    """Whether user ids that differ only in leading zeros, case or spaces are the `"same"` user or
    `"different"` ones. Unset, they [match where only one reading is possible](input.md#ids), and otherwise
    stop the job."""
    item_spellings: Literal["same", "different"] | None = None
    """The same for item ids."""
    weight: str | None = None
    """A column or SQL: how much an event counts, by default 1. At zero or less, it marks its item as seen and
    adds nothing, except as a rating."""
    id: str | None = None
    """A column that identifies an event, so that [a later delivery can correct it](input.md#events)."""
    basket: str | None = None
    """The column of orders. It adds the table [`bought_together`](shop.md#bought-together)."""
    kind: str | None = None
    """A column or SQL with a few values, such as view, cart and purchase, which
    [the ranker](ranker.md#signals) then tells apart."""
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
        contexts = {}
        for sql in self.context:
            aliased = re.fullmatch(r"(?is)(?P<sql>.+)\s+as\s+(?P<name>\w+)\s*", sql)
            if aliased:
                contexts[aliased["name"]] = aliased["sql"]
            else:
                contexts[sql] = sql
        return contexts

    @property
    def id_names(self) -> list[str]:
        """The names under which another table may have the users and the items."""
        return [self.user, self.item, "user", "item"]

    def spellings_of(self, role: str) -> str | None:
        """Return `user_spellings` for the role "user", and `item_spellings` for "item"."""
        return self.user_spellings if role == "user" else self.item_spellings

    def matches_exactly(self, role: str) -> bool:
        """Say whether ids of this role, "user" or "item", match only if they are written exactly alike."""
        return self.spellings_of(role) == "different"

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        """Refuse two contexts of one name, and a time format without a time column."""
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
        """The feature columns of all kinds: categorical, multi, numeric, text and vector, in that order."""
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
    market: str | None = None
    """A column or SQL: [the markets](rules.md#markets) where a user shops."""


class ItemSettings(EntitySettings):
    """An optional table of items. It takes `label` and the feature columns as `[users]` does."""

    id: str = "item"
    """The column of item ids. A listed item needs no events."""
    price: str | None = None
    """A column or SQL: what an item costs. A backtest then also reports money."""
    boost: str | None = None
    """SQL: [how much more an item is worth showing](rules.md#boosts), such as `"1 + margin"`."""
    category: str | None = None
    """The column that `output.max_per_category` counts."""
    eligible: str | None = None
    """SQL: only these items are recommended. An item that the table lacks is then not eligible. It may use
    [`run_time()`](rules.md#items-with-a-life)."""
    published: str | None = None
    """A column or SQL: [when an item appeared](rules.md#items-with-a-life). No list holds it earlier, and the
    ranker learns from its age."""
    market: str | None = None
    """A column or SQL: the markets where an item is sold."""


def feature_keys(table: str) -> list[str]:
    """List the settings that name the feature columns of "users" or "items", such as "items.text".

    A model compares these settings with an earlier run's before it makes a warm start.
    """
    return [f"{table}.{kind}" for kind in FEATURE_KINDS]
