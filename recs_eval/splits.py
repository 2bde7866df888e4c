"""Which events a model is fitted on, and which it is tested on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from recs_core.columns import ITEM, TIME, USER
from recs_core.config.evaluation import PRESENT
from recs_core.config.periods import Period, period_before
from recs_core.config.ranker import RankerSettings
from recs_core.config.settings import Settings
from recs_core.console import StepTimer
from recs_core.dataset.dataset import Dataset
from recs_core.dataset.packing import BLOCK_ROWS
from recs_core.dataset.splitting import HoldOut, NotEnoughData, split_whole
from recs_core.errors import InputError
from recs_core.inputs.event_log import EventLog, parse_log
from recs_core.inputs.events import Events, read_events
from recs_core.inputs.id_tables import with_ids
from recs_core.inputs.sources import open_table
from recs_core.inputs.table import Table
from recs_core.numerics.events import EventBlock
from recs_core.pipeline.ingest import open_log, read_dataset
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import Blocks
from recs_core.spark.session import reading_options
from recs_models.registry import MODELS

_WHOLE = 0.96  # A period counts as delivered once the log has an event this far into it.
_TUNING_SEED_OFFSET = 3  # With the seed itself, tuning would hold out the pairs that the ranker needs next.


@dataclass(frozen=True)
class Split:
    """Events to fit on, and later ones to test on."""

    data: Dataset
    test: DataFrame  # user, item, time, weight
    tested_on: str


def backtest_splits(
    backend: Backend, settings: Settings, period: Period | None, steps: StepTimer
) -> Iterator[Split]:
    """Train through each of the last periods up to `period`, and test on its next or on a fixed table."""
    if source := settings.evaluation.test:
        if settings.evaluation.periods > 1:
            raise InputError("evaluation.test is one fixed table, so leave evaluation.periods at 1.")
        table = open_table(backend.spark, "evaluation.test", source, period)
        data = _training_data(backend, settings, period, steps)
        plain = _of_test_table(settings, table)
        yield Split(data, _read(_hits_of(table, plain, None), plain, data), "the test table")
        return
    if not settings.events.time:
        raise InputError("A backtest needs events.time, or else a fixed test table in evaluation.test.")
    if period is None:
        log = _whole_log(backend.spark, settings)
        is_whole = log.latest >= log.period.start + _WHOLE * (log.period.end - log.period.start)
        period = period_before(log.period, 1 if is_whole else 2, settings.period)
    yield from _splits_through(backend, settings, period, steps)


def validation_splits(
    backend: Backend, settings: Settings, period: Period | None, steps: StepTimer
) -> Iterator[Split]:
    """Split what precedes the end of `period`. A log without time gives up a fifth of its pairs."""
    if settings.events.time:
        last = period or _whole_log(backend.spark, settings).period
        yield from _splits_through(backend, settings, period_before(last, 1, settings.period), steps)
        return
    data = _training_data(backend, settings, period, steps)
    hold_out = replace(HoldOut.of(data), seed=settings.seed + _TUNING_SEED_OFFSET)
    try:
        split = split_whole(data, hold_out)
    except NotEnoughData as error:
        raise InputError(f"Cannot tune, since {error}.") from None
    hits = _read(_test_log(backend.spark, settings, period), settings, data)
    yield Split(
        split.training,
        hits.join(_pairs_in(split.held_out, data), [USER, ITEM], "left_semi"),
        "held-out pairs",
    )


def _pairs_in(blocks: Blocks[EventBlock], data: Dataset) -> DataFrame:
    """Return the user and the item of each of these events, which are numbered by the dataset's item index."""
    item_ids = data.backend.broadcast(data.catalogue.ids)

    def rows_of(events: EventBlock) -> list[pa.RecordBatch]:
        return pa.table(
            {USER: events.users.take(events.owners), ITEM: item_ids.value.take(events.items)}
        ).to_batches()

    return blocks.to_rows(
        rows_of, StructType().add(USER, data.ids.types[USER]).add(ITEM, data.ids.types[ITEM])
    )


def _training_data(backend: Backend, settings: Settings, period: Period | None, timer: StepTimer) -> Dataset:
    """Ingest the log through a period, in blocks that are small enough for every model that is compared."""
    models = [MODELS[name] for name in settings.evaluation.models if name != PRESENT]
    block_rows = min((model.block_rows(settings) for model in models), default=BLOCK_ROWS)
    return read_dataset(settings, period, backend.child(), timer, block_rows)


def _splits_through(backend: Backend, settings: Settings, last: Period, steps: StepTimer) -> Iterator[Split]:
    for back in reversed(range(settings.evaluation.periods)):
        period, following = (
            period_before(last, back, settings.period),
            period_before(last, back - 1, settings.period),
        )
        try:
            data = _training_data(backend, settings, period, steps)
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
        return read_events(open_log(spark, settings, None), settings)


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
