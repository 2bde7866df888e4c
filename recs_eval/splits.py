"""Which events a model is fitted on, and which it is tested on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recs_core.columns import ITEM, TIME, USER
from recs_core.config import Period
from recs_core.config.periods import earlier
from recs_core.config.settings import RankerSettings
from recs_core.console import Steps
from recs_core.data import Dataset, EventLog, Table, open_table, parse_log, with_ids
from recs_core.data.events import Events, read_events
from recs_core.encoding.tables import encode
from recs_core.engine import Backend, reading_options
from recs_core.errors import InputError
from recs_core.reading import open_inputs, open_log
from recs_models.settings import Settings

_WHOLE = 0.96  # A period counts as delivered once the log has an event this far into it.
_HELD_OUT_OF = 5


@dataclass(frozen=True)
class Split:
    """Events to fit on, and later ones to test on."""

    data: Dataset
    test: DataFrame  # user, item, time, weight
    tested_on: str


def backtest_splits(
    backend: Backend, settings: Settings, period: Period | None, steps: Steps
) -> Iterator[Split]:
    """Train through each of the last periods up to `period`, and test on its next or on a fixed table."""
    if source := settings.evaluation.test:
        if settings.evaluation.periods > 1:
            raise InputError("evaluation.test is one fixed table, so leave evaluation.periods at 1.")
        table = open_table(backend.spark, "evaluation.test", source, period)
        data = encode(open_inputs(backend.spark, settings, period), settings, backend.child(), steps)
        plain = _of_test_table(settings, table)
        yield Split(data, _read(_hits_of(table, plain, None), plain, data), "the test table")
        return
    if not settings.events.time:
        raise InputError("A backtest needs events.time, or else a fixed test table in evaluation.test.")
    if period is None:
        log = _whole_log(backend.spark, settings)
        is_whole = log.latest >= log.period.start + _WHOLE * (log.period.end - log.period.start)
        period = earlier(log.period, 1 if is_whole else 2, settings.period)
    yield from _splits_through(backend, settings, period, steps)


def validation_splits(
    backend: Backend, settings: Settings, period: Period | None, steps: Steps
) -> Iterator[Split]:
    """Split what precedes the end of `period`. A log without time gives up a fifth of its pairs."""
    if settings.events.time:
        last = period or _whole_log(backend.spark, settings).period
        yield from _splits_through(backend, settings, earlier(last, 1, settings.period), steps)
        return
    inputs = open_inputs(backend.spark, settings, period)
    is_held = F.pmod(F.xxhash64(F.lit(settings.seed), USER, ITEM), F.lit(_HELD_OUT_OF)) == 0
    data = encode(replace(inputs, events=inputs.events.where(~is_held)), settings, backend.child(), steps)
    yield Split(
        data,
        _read(_test_log(backend.spark, settings, period).where(is_held), settings, data),
        "held-out pairs",
    )


def _splits_through(backend: Backend, settings: Settings, last: Period, steps: Steps) -> Iterator[Split]:
    for back in reversed(range(settings.evaluation.periods)):
        period, following = earlier(last, back, settings.period), earlier(last, back - 1, settings.period)
        try:
            data = encode(open_inputs(backend.spark, settings, period), settings, backend.child(), steps)
            test = _read(_test_log(backend.spark, settings, following), settings, data).where(
                F.col(TIME) >= following.start
            )
        except InputError as error:
            raise InputError(
                f"Cannot train through {period.label} and test on {following.label}. {error}"
            ) from None
        yield Split(data, test, following.label)


def _whole_log(spark: SparkSession, settings: Settings) -> Events:
    with reading_options(spark, settings.period.timezone):
        return read_events(open_inputs(spark, settings, None).events, settings)


def _test_log(spark: SparkSession, settings: Settings, period: Period | None) -> EventLog:
    if not settings.evaluation.where:
        return open_log(spark, settings, period)
    if settings.history:
        raise InputError(
            "evaluation.where needs the source's own columns, which [history] lacks. Remove one."
        )
    return _hits_of(open_table(spark, "events", settings.events, period), settings, period)


def _hits_of(table: Table, settings: Settings, period: Period | None) -> EventLog:
    chosen = replace(table, section="evaluation").where(settings.evaluation.where)
    with reading_options(table.frame.sparkSession, settings.period.timezone):
        return parse_log(replace(table, frame=chosen.frame), settings, period)


def _read(log: EventLog, settings: Settings, data: Dataset) -> DataFrame:
    with reading_options(data.backend.spark, settings.period.timezone):
        usable = Table(log.section, read_events(log, settings).usable)
    for role in (USER, ITEM):
        usable = with_ids(usable, role, role, data.ids.types[role])
    return usable.frame


def _of_test_table(settings: Settings, table: Table) -> Settings:
    """Adapt the settings to a fixed test table, which needs only the columns that the metrics use."""
    uses_weight = settings.evaluation.min_weight is not None or settings.evaluation.candidates == "rated"
    events, changes = settings.events, dict[str, object](id=None, seen=None)
    for setting, absent in (
        ([events.time], {"time": None, "time_format": None}),
        ([events.basket], {"basket": None}),
        (events.named_contexts.values(), {"context": []}),
    ):
        changes |= {} if all(sql and table.can_give(sql) for sql in setting) else absent
    if not (uses_weight or settings.events.weight in table.names):
        changes["weight"] = None
    events = events.model_copy(update=changes)
    return settings.model_copy(update={"events": events, "ranker": RankerSettings()})
