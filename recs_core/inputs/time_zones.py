"""Times that end in a zone's letters, such as 01:30 BST, which Java would take for Bangladesh."""

from dataclasses import replace
from datetime import datetime
from itertools import chain
from zoneinfo import ZoneInfo

from pyspark.sql import functions as F

from recs_core.errors import Advice
from recs_core.inputs.rejects import Check
from recs_core.inputs.table import INTERNAL_PREFIX, Table
from recs_core.inputs.time_formats import RAW_TIME

_LETTERS = f"{INTERNAL_PREFIX}zone"
_LETTERS_AFTER_A_CLOCK = r":\d\d(?:\.\d+)?(?: [AP]M)? ?([A-Z]{3,5})(?![\w+/-])"
# These zones' letters are known all over the world by this meaning.
_WELL_KNOWN_ZONES = (
    *("UTC", "GMT", "Europe/Lisbon", "Europe/Paris", "Europe/Athens", "Europe/Moscow"),
    *("America/New_York", "America/Denver", "America/Los_Angeles", "America/Anchorage", "Pacific/Honolulu"),
    *("Asia/Tokyo", "Asia/Seoul", "Asia/Hong_Kong", "Australia/Sydney", "Pacific/Auckland"),
)
_LETTERS_OF_SEVERAL_ZONES = ("ACT", "ADT", "AST", "BST", "CDT", "CST", "ECT", "IST", "NST", "SST")


def with_zones_as_offsets(table: Table, timezone: str) -> tuple[Table, Check]:
    """Replace a zone's letters in the events' `RAW_TIME` by their offset, such as +01:00.

    Letters that several zones use are read as those of `timezone`. The check stops a job on any others.
    """
    offsets: dict[str, str] = {}
    for zone in (*_WELL_KNOWN_ZONES, timezone):
        offsets |= _offsets_by_letters(zone)
    unclear_letters = [letters for letters in _LETTERS_OF_SEVERAL_ZONES if letters not in offsets]
    offsets |= dict.fromkeys(unclear_letters, "+00:00")  # Any offset will do, so that the check speaks first.

    letters = F.col(_LETTERS)
    offset = F.try_element_at(F.create_map(*map(F.lit, chain(*offsets.items()))), letters)
    with_offset = F.replace(F.col(RAW_TIME), letters, F.coalesce(offset, letters))
    rows = table.frame.withColumn(_LETTERS, F.regexp_extract(RAW_TIME, _LETTERS_AFTER_A_CLOCK, 1))
    rows = rows.withColumn(RAW_TIME, F.when(letters != "", with_offset).otherwise(F.col(RAW_TIME)))
    advice = Advice(
        "Several zones use those letters. Set period.timezone to the one that is meant, such as "
        "'Europe/London' for BST, or replace them with an offset by SQL in events.time."
    )
    check = Check("letters of several zones", letters.isin(unclear_letters), advice, is_fatal=True)
    return replace(table, frame=rows), check


def _offsets_by_letters(zone: str) -> dict[str, str]:
    """Return a zone's letters in winter and in summer, each with its offset: {"CET": "+01:00", …}."""
    times = [datetime(datetime.now().year, month, 1, tzinfo=ZoneInfo(zone)) for month in (1, 7)]
    return {f"{time:%Z}": time.isoformat()[-len("+01:00") :] for time in times}
