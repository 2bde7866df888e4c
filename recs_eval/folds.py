"""Which events a model is fitted on, and which it is tested on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recs_core.columns import ITEM, TIME, USER
from recs_core.console import Steps
from recs_core.errors import InputError
from recs_core.inputs.asked import with_ids
from recs_core.inputs.dataset import Dataset, load_dataset, open_frames, source_table
from recs_core.inputs.events import Events, read_events
from recs_core.inputs.ids import id_column
from recs_core.inputs.sources import open_source
from recs_core.inputs.table import Table, blaming_input
from recs_core.periods import Period, period_at
from recs_core.settings import Settings
from recs_core.spark.session import reading_options

_WHOLE = 0.96  # A period counts as delivered once the log has an event this far into it.
_HELD_OUT_OF = 5


@dataclass(frozen=True)
class Fold:
    data: Dataset
    test: DataFrame  # user, item, time, weight
    tested_on: str


def backtest_folds(
    spark: SparkSession, settings: Settings, period: Period | None, steps: Steps
) -> Iterator[Fold]:
    """Trained through each of the last periods up to `period`, and tested on its next or a fixed table."""
    if source := settings.evaluation.test:
        if settings.evaluation.periods > 1:
            raise InputError("evaluation.test is one fixed table, so leave evaluation.periods at 1.")
        frame = open_source(spark, "evaluation.test", source, period)
        data = load_dataset(open_frames(spark, settings, period), settings, period, steps)
        table = source_table("evaluation.test", frame, source, period)
        yield Fold(data, _read(table, _of_test_table(settings, table), None, data), "the test table")
        return
    if not settings.events.time:
        raise InputError("A backtest needs events.time, or else a fixed test table in evaluation.test.")
    if period is None:
        log = _whole_log(spark, settings)
        is_whole = log.latest >= log.period.start + _WHOLE * (log.period.end - log.period.start)
        period = _earlier(log.period, 1 if is_whole else 2, settings)
    yield from _folds_through(spark, settings, period, steps)


def validation_folds(
    spark: SparkSession, settings: Settings, period: Period | None, steps: Steps
) -> Iterator[Fold]:
    """Nothing after `period`, and never the test table. A log without time gives up a fifth of its pairs."""
    if settings.events.time:
        last = period or _whole_log(spark, settings).period
        yield from _folds_through(spark, settings, _earlier(last, 1, settings), steps)
        return
    frames = open_frames(spark, settings, period)
    table = Table("events", frames.events)
    pair = [table.column(role, getattr(settings.events, role)) for role in (USER, ITEM)]
    is_held = F.pmod(F.xxhash64(F.lit(settings.seed), *pair), F.lit(_HELD_OUT_OF)) == 0
    data = load_dataset(replace(frames, events=frames.events.where(~is_held)), settings, period, steps)
    held = source_table("events", frames.events.where(is_held), settings.events, period)
    yield Fold(data, _read(held, settings, period, data), "held-out pairs")


def _folds_through(spark: SparkSession, settings: Settings, last: Period, steps: Steps) -> Iterator[Fold]:
    for back in reversed(range(settings.evaluation.periods)):
        period, following = _earlier(last, back, settings), _earlier(last, back - 1, settings)
        try:
            data = load_dataset(open_frames(spark, settings, period), settings, period, steps)
            table = source_table(
                "events", open_source(spark, "events", settings.events, following), settings.events, following
            )
            test = _read(table, settings, following, data).where(F.col(TIME) >= following.start)
        except InputError as error:
            raise InputError(
                f"Cannot train through {period.label} and test on {following.label}. {error}"
            ) from None
        yield Fold(data, test, following.label)


def _earlier(period: Period, count: int, settings: Settings) -> Period:
    for _ in range(abs(count)):
        period = period_at(period.start - 1 if count > 0 else period.end, settings.period)
    return period


def _whole_log(spark: SparkSession, settings: Settings) -> Events:
    frame = open_source(spark, "events", settings.events, None)
    return _events(source_table("events", frame, settings.events, None), settings, None)


def _events(table: Table, settings: Settings, period: Period | None) -> Events:
    with reading_options(table.frame.sparkSession, settings.period.timezone), blaming_input(table.section):
        ids = [id_column(table, role, getattr(settings.events, role)) for role in (USER, ITEM)]
        return read_events(table, ids[0], ids[1], settings, period)


def _read(table: Table, settings: Settings, period: Period | None, data: Dataset) -> DataFrame:
    table = replace(table, frame=replace(table, section="evaluation").where(settings.evaluation.where).frame)
    usable = Table(table.section, _events(table, settings, period).usable)
    return with_ids(with_ids(usable, USER, USER, data.user_type), ITEM, ITEM, data.item_type).frame


def _of_test_table(settings: Settings, table: Table) -> Settings:
    """A fixed test table has the events' ids. It needs their weight only if the metrics use it."""
    uses_weight = settings.evaluation.min_weight is not None or settings.evaluation.candidates == "rated"
    changes: dict[str, object] = {"time": None, "time_format": None, "context": []}
    if not (uses_weight or settings.events.weight in table.names):
        changes["weight"] = None
    return settings.model_copy(update={"events": settings.events.model_copy(update=changes)})
