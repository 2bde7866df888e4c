"""Reading and checking ids. An id keeps its type, unless two tables can only agree on another type."""

import re
from functools import partial, reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import (
    AtomicType,
    BinaryType,
    DataType,
    DecimalType,
    DoubleType,
    FloatType,
    IntegralType,
    LongType,
    StringType,
)

from recs_core.columns import ID, ITEM, USER
from recs_core.config.sources import EventSettings
from recs_core.errors import Advice, Remedy
from recs_core.inputs.rejects import SAMPLED_ROWS, Check
from recs_core.inputs.table import WHOLE_NUMBER_AS_FLOAT, Table, try_cast

# Each floating-point type holds every integer below its limit exactly.
_EXACT_INTEGER_LIMITS: dict[DataType, int] = {FloatType(): 2**24, DoubleType(): 2**53}
_WITH_EXPONENT = r"^-?\d\.\d+[eE]\+\d+$"  # A spreadsheet writes a long number as 1.2E+11, and loses digits.
_MAX_ID_BYTES = 2000  # An index of Postgres takes no entry above 2,704 bytes.
_SQL_CONSTANT = r"""\s*(\d+|'[^']*'|"[^"]*")\s*"""


def id_column(table: Table, key: str, name: str) -> Column:
    """Return the ids that the setting `key` names. `name` is the setting's value: a column's name, or SQL.

    Floats become integers. An id is null if it is blank, or a float that is no exact integer.
    """
    setting = f"{table.section}.{key} = {name!r}"
    is_sql = not table.has(name)
    if is_sql and re.fullmatch(_SQL_CONSTANT, name):  # Valid SQL, but it would give every row the same id.
        advice = table.missing_column_advice(name)
        return table.report_error(name, f"{setting} names no column.\n{advice}", advice.remedies)

    ids = table.column(setting=key, sql=name)
    if is_sql:
        ids = F.when(~table.malformed, ids)  # The SQL could fail on the cells of a malformed row.
    id_type = table.type_of(ids)
    if not isinstance(id_type, AtomicType):
        return table.report_error(
            name,
            f"{setting} holds {id_type.simpleString()}. Use numbers or text. "
            f"For a row for each value, use explode in {table.section}.sql.",
        )
    if id_type in _EXACT_INTEGER_LIMITS:  # pandas turns integers into floats as soon as one is missing.
        is_exact_integer = (F.abs(ids) < _EXACT_INTEGER_LIMITS[id_type]) & (ids == F.rint(ids))
        return F.when(is_exact_integer, ids.cast("long"))
    if isinstance(id_type, StringType):
        is_present = F.trim(ids) != ""
        # With this setting, the text "17850.0" is read as "17850".
        if table.source.float_ids:
            ids = F.regexp_replace(ids, WHOLE_NUMBER_AS_FLOAT, "$1")
        return F.when(is_present, ids)
    return ids


def event_ids(table: Table, settings: EventSettings) -> tuple[dict[str, Column], list[Check]]:
    """Return the events' id columns by our names, and the checks that reject a row for a bad id.

    The names are `USER`, `ITEM`, and if `events.id` is set `ID`, the event's own id.
    """
    names = {USER: settings.user, ITEM: settings.item}
    if settings.id:
        names[ID] = settings.id

    columns = {}
    checks = []
    for role, name in names.items():
        ids_as_written = id_column(table, role, name)
        ids = ids_as_written
        if isinstance(table.type_of(ids), StringType):
            # Texts such as "NA" stand for no id.
            ids = F.when(~ids.isin(settings.missing_ids), ids)
        columns[role] = ids
        # The advice takes a Spark job, so it is computed only if a message needs it.
        advice = partial(_missing_id_advice, table, settings, name, ids_as_written)
        checks += [*_lost_digits_checks(table, role, name), Check(f"no {role}", ids.isNull(), advice)]
    return columns, checks + id_checks(table, *columns.values())


def id_checks(table: Table, *id_columns: Column) -> list[Check]:
    """Return the checks that reject ids which no database would take, or which their file has changed."""
    texts = [ids for ids in id_columns if isinstance(table.type_of(ids), StringType)]
    checks = _float_id_checks(table, *id_columns)
    if not texts:
        return checks
    is_unstorable = [text.contains("\0") | (F.octet_length(text) > _MAX_ID_BYTES) for text in texts]
    advice = Advice(f"An id holds no NUL character, and has at most {_MAX_ID_BYTES:,} bytes.")
    checks.append(Check("unusable id", reduce(Column.__or__, is_unstorable), advice))
    if table.is_text and not {"encoding", "charset"} & set(map(str.lower, table.source.options)):
        # Two ids that differ only in such characters would become one.
        has_lost_character = reduce(Column.__or__, [text.contains("\ufffd") for text in texts])
        encoding = table.option_remedy("encoding", "windows-1252")
        advice = Advice(f"Name the file's encoding, such as {encoding}.", [encoding])
        checks.append(Check("id with an unreadable character", has_lost_character, advice, is_fatal=True))
    return checks


def _lost_digits_checks(table: Table, key: str, name: str) -> list[Check]:
    """If the ids of a setting are floats, return the check that rejects one too large to be exact."""
    ids = table.column(setting=key, sql=name)
    limit = _EXACT_INTEGER_LIMITS.get(table.type_of(ids))
    if limit is None:
        return []
    cause = f"The column {name!r} holds floats, which lose digits above {limit:,}."
    if table.is_text:
        as_text = table.option_remedy("primitivesAsString", True)
        advice = Advice(f"{cause} One id with a point or an exponent does that. Set {as_text}.", [as_text])
    else:
        advice = Advice(f"{cause} Export the ids as integers or as text.")
    return [Check("id that has lost digits", ~F.isnan(ids) & (F.abs(ids) >= limit), advice)]


def _float_id_checks(table: Table, *id_columns: Column) -> list[Check]:
    """Return the checks that refuse ids such as 17850.0 and 1.2E+11 in a CSV or JSON table.

    pandas and spreadsheets write integers so, and such ids would not match those of another table. One such
    row stops the job. `float_ids = false` says that the ids are meant so, and turns the checks off.
    """
    if not table.is_text or table.source.float_ids is False:
        return []
    texts = [id_text(ids, table.type_of(ids)) for ids in id_columns]

    def any_id_matches(pattern: str) -> Column:
        # The cheap test comes first, since few ids hold a point.
        return reduce(Column.__or__, [text.contains(".") & text.rlike(pattern) for text in texts])

    convert = Remedy(f"{table.section}.float_ids", value=True)
    keep = Remedy(f"{table.section}.float_ids", value=False)
    how_to_keep = f"If the ids are meant so, set {keep}."
    float_advice = Advice(
        f"To read an id such as 17850.0 as 17850, set {convert}. {how_to_keep}", [convert, keep]
    )
    exponent_advice = Advice(f"Export the ids as text. {how_to_keep}", [keep])
    return [
        Check("id written as a float", any_id_matches(WHOLE_NUMBER_AS_FLOAT), float_advice, is_fatal=True),
        Check("id with an exponent", any_id_matches(_WITH_EXPONENT), exponent_advice, is_fatal=True),
    ]


def id_text(ids: Column, id_type: DataType) -> Column:
    """Return ids as text. A whole decimal, such as BigQuery's NUMERIC, is written as an integer."""
    text = ids.cast("string")
    if isinstance(id_type, DecimalType):
        return F.regexp_replace(text, r"\.0+$|(?<=^0)E-\d+$", "")  # As in 10.000000000, and 0E-9 for zero.
    return text


def printable_ids(frame: DataFrame, name: str) -> Column:
    """Return a column of ids as text that Python can decode: bytes become hex, as in `ids_as_text`."""
    is_binary = isinstance(frame.schema[name].dataType, BinaryType)
    return F.lower(F.hex(name)) if is_binary else F.col(name).cast("string")


def shared_type(in_events: DataType, table: Table, listed: Column) -> DataType:
    """Choose one type on which to join the events with a users or items table.

    `in_events` is the type of the events' ids, and `listed` is the table's id column. The events' type is
    chosen if all the table's ids convert to it and stay distinct, and otherwise a type that holds both.
    """
    in_table = table.type_of(listed)
    if in_table == in_events or isinstance(in_events, StringType):
        return in_events
    ids = table.frame.select(id_text(listed, in_table).alias("text")).dropna()
    converted = try_cast("text", in_events.simpleString())
    loses_no_id = F.count_distinct("text") == F.count_distinct(converted)
    [result] = ids.agg(loses_no_id.alias("loses_no_id")).head(1)
    if result["loses_no_id"]:
        return in_events
    both_are_integers = isinstance(in_events, IntegralType) and isinstance(in_table, IntegralType)
    return LongType() if both_are_integers else StringType()


def as_type(ids: Column, table: Table, kind: DataType) -> Column:
    """Convert a table's ids to the type `kind`, by way of their text."""
    current_type = table.type_of(ids)
    if current_type == kind:
        return ids
    return id_text(ids, current_type).cast(kind)


def _missing_id_advice(table: Table, settings: EventSettings, name: str, ids_as_written: Column) -> Advice:
    """Advise the `events.where` that leaves out the events which have no id in the column `name`.

    `ids_as_written` still has the texts, such as "NA", that `events.missing_ids` takes for no id. If any
    occur, the advice also says how to keep them as real ids.
    """
    texts = table.frame.select(ids_as_written.cast("string").alias(ID))
    placeholder_rows = texts.where(F.col(ID).isin(settings.missing_ids)).head(SAMPLED_ROWS)
    placeholders = sorted({row[ID] for row in placeholder_rows})  # Such as "NA".

    if placeholders:
        excluded_values = ", ".join(map(repr, ["", *placeholders]))
        condition = f"{table.in_sql(name)} NOT IN ({excluded_values})"
    else:
        condition = f"{table.in_sql(name)} IS NOT NULL"
    if settings.where:
        condition = f"({settings.where}) AND {condition}"

    leave_out = Remedy("events.where", condition)
    text = f"To leave such rows out, set {leave_out}."
    if not placeholders:
        return Advice(text, [leave_out])
    keep = Remedy("events.missing_ids", [])
    return Advice(f"{text} If {placeholders[0]} is a real id, set {keep}.", [leave_out, keep])
