"""Which events a model is fitted on, and which it is tested on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recs_core.columns import ITEM, TIME, USER
from recs_core.console import Steps
from recs_core.errors import InputError
from recs_core.inputs.asked import with_ids
from recs_core.inputs.dataset import Dataset, load_dataset
from recs_core.inputs.events import Events, read_events
from recs_core.inputs.frames import open_frames, open_log
from recs_core.inputs.log import Log, parse_log
from recs_core.inputs.sources import open_table
from recs_core.inputs.table import Table
from recs_core.periods import Period, earlier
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
        table = open_table(spark, "evaluation.test", source, period)
        data = load_dataset(open_frames(spark, settings, period), settings, steps)
        plain = _of_test_table(settings, table)
        yield Fold(data, _read(_hits_of(table, plain, None), plain, data), "the test table")
        return
    if not settings.events.time:
        raise InputError("A backtest needs events.time, or else a fixed test table in evaluation.test.")
    if period is None:
        log = _whole_log(spark, settings)
        is_whole = log.latest >= log.period.start + _WHOLE * (log.period.end - log.period.start)
        period = earlier(log.period, 1 if is_whole else 2, settings.period)
    yield from _folds_through(spark, settings, period, steps)


def validation_folds(
    spark: SparkSession, settings: Settings, period: Period | None, steps: Steps
) -> Iterator[Fold]:
    """Nothing after `period`, and never the test table. A log without time gives up a fifth of its pairs."""
    if settings.events.time:
        last = period or _whole_log(spark, settings).period
        yield from _folds_through(spark, settings, earlier(last, 1, settings.period), steps)
        return
    frames = open_frames(spark, settings, period)
    is_held = F.pmod(F.xxhash64(F.lit(settings.seed), USER, ITEM), F.lit(_HELD_OUT_OF)) == 0
    data = load_dataset(replace(frames, events=frames.events.where(~is_held)), settings, steps)
    yield Fold(
        data, _read(_test_log(spark, settings, period).where(is_held), settings, data), "held-out pairs"
    )


def _folds_through(spark: SparkSession, settings: Settings, last: Period, steps: Steps) -> Iterator[Fold]:
    for back in reversed(range(settings.evaluation.periods)):
        period, following = earlier(last, back, settings.period), earlier(last, back - 1, settings.period)
        try:
            data = load_dataset(open_frames(spark, settings, period), settings, steps)
            test = _read(_test_log(spark, settings, following), settings, data).where(
                F.col(TIME) >= following.start
            )
        except InputError as error:
            raise InputError(
                f"Cannot train through {period.label} and test on {following.label}. {error}"
            ) from None
        yield Fold(data, test, following.label)


def _whole_log(spark: SparkSession, settings: Settings) -> Events:
    with reading_options(spark, settings.period.timezone):
        return read_events(open_log(spark, settings, None), settings)


def _test_log(spark: SparkSession, settings: Settings, period: Period | None) -> Log:
    if not settings.evaluation.where:
        return open_log(spark, settings, period)
    if settings.history:
        raise InputError(
            "evaluation.where needs the source's own columns, which [history] lacks. Remove one."
        )
    return _hits_of(open_table(spark, "events", settings.events, period), settings, period)


def _hits_of(table: Table, settings: Settings, period: Period | None) -> Log:
    chosen = replace(table, section="evaluation").where(settings.evaluation.where)
    with reading_options(table.frame.sparkSession, settings.period.timezone):
        return parse_log(replace(table, frame=chosen.frame), settings, period)


def _read(log: Log, settings: Settings, data: Dataset) -> DataFrame:
    with reading_options(data.spark, settings.period.timezone):
        usable = Table(log.section, read_events(log, settings).usable)
    return with_ids(
        with_ids(usable, USER, USER, data.scope.user_type), ITEM, ITEM, data.scope.item_type
    ).frame


def _of_test_table(settings: Settings, table: Table) -> Settings:
    """A fixed test table has the events' ids. It needs their weight only if the metrics use it."""
    uses_weight = settings.evaluation.min_weight is not None or settings.evaluation.candidates == "rated"
    changes: dict[str, object] = {"time": None, "time_format": None, "context": [], "id": None, "seen": None}
    if not (uses_weight or settings.events.weight in table.names):
        changes["weight"] = None
    return settings.model_copy(update={"events": settings.events.model_copy(update=changes)})
