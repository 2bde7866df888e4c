"""Which events a model is fitted on, and which it is tested on. This is where a backtest ingests."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from recs_core.columns import ITEM, TIME, USER
from recs_core.config.evaluation import PRESENT
from recs_core.config.periods import Period, period_at, period_before
from recs_core.config.ranker import RankerSettings
from recs_core.config.settings import Settings
from recs_core.config.sources import Source
from recs_core.console import StepTimer
from recs_core.dataset.dataset import Dataset
from recs_core.dataset.hold_outs import HoldOut, NotEnoughData
from recs_core.dataset.packing import BLOCK_ROWS
from recs_core.dataset.respelling import respelled
from recs_core.dataset.splitting import split_whole
from recs_core.errors import InputError
from recs_core.inputs.event_log import EventLog, parse_log
from recs_core.inputs.events import CheckedEvents, read_events
from recs_core.inputs.id_tables import with_ids
from recs_core.inputs.sources import open_table
from recs_core.inputs.table import Table
from recs_core.numerics.events import EventBlock
from recs_core.pipeline.ingest import open_log, read_dataset
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import Blocks
from recs_core.spark.session import reading_options
from recs_models.registry import MODELS

_WHOLE_PERIOD_SHARE = 0.96  # A period counts as whole once the log has an event this far into it.
_TUNING_SEED_OFFSET = 3  # With the seed itself, tuning would hold out the pairs that the ranker needs next.


@dataclass(frozen=True)
class EvaluationSplit:
    """Events to fit on, and other events to test on."""

    training: Dataset
    test_events: DataFrame  # user, item, time, weight, and the basket and contexts if the events have them
    tested_on: str  # What the test events are, such as a period's label.


def backtest_splits(
    backend: Backend, settings: Settings, period: Period | None, timer: StepTimer
) -> Iterator[EvaluationSplit]:
    """Yield a backtest's splits, of which the last is trained through `period`.

    The default period is the last that has a whole next one. With `evaluation.test` there is one split.
    """
    if settings.evaluation.test:
        yield _split_with_test_table(backend, settings, settings.evaluation.test, period, timer)
        return
    if not settings.events.time:
        raise InputError("A backtest needs events.time, or else a fixed test table in evaluation.test.")
    if period is None:
        period = period_before(_last_whole_period(backend.spark, settings), count=1, calendar=settings.period)
    yield from _splits_by_period(backend, settings, period, timer)


def validation_splits(
    backend: Backend, settings: Settings, period: Period | None, timer: StepTimer
) -> Iterator[EvaluationSplit]:
    """Yield tuning's splits, of which the last is tested on `period`, by default that of the latest event.

    A log without times gives one split, which is tested on a fifth of its pairs.
    """
    if not settings.events.time:
        yield _split_by_random_pairs(backend, settings, period, timer)
        return
    last_tested = period or _all_events(backend.spark, settings).period
    last_trained = period_before(last_tested, count=1, calendar=settings.period)
    yield from _splits_by_period(backend, settings, last_trained, timer)


def _splits_by_period(
    backend: Backend, settings: Settings, last_trained: Period, timer: StepTimer
) -> Iterator[EvaluationSplit]:
    """Train through each of the `evaluation.periods` periods up to `last_trained`, and test on its next."""
    for periods_back in reversed(range(settings.evaluation.periods)):
        trained = period_before(last_trained, periods_back, settings.period)
        tested = period_at(trained.end, settings.period)
        try:
            training = _ingest(backend, settings, trained, timer)
            events = _usable_events(_open_test_log(backend.spark, settings, tested), settings, training)
        except InputError as error:
            raise InputError(
                f"Cannot train through {trained.label} and test on {tested.label}. {error}"
            ) from None
        # `events` has all events through the tested period, and only that period's are the test.
        yield EvaluationSplit(training, events.where(F.col(TIME) >= tested.start), tested.label)


def _split_with_test_table(
    backend: Backend, settings: Settings, source: Source, period: Period | None, timer: StepTimer
) -> EvaluationSplit:
    """Train through `period`, and test on the table that `source` names."""
    if settings.evaluation.periods > 1:
        raise InputError("evaluation.test is one fixed table, so leave evaluation.periods at 1.")
    table = open_table(backend.spark, "evaluation.test", source, period, id_names=settings.events.expressions)
    training = _ingest(backend, settings, period, timer)
    # Without the settings for columns that this table lacks.
    test_settings = _settings_for_test_table(settings, table)
    test_log = _parse_test_rows(table, test_settings, period=None)  # No period limits the test rows.
    return EvaluationSplit(training, _usable_events(test_log, test_settings, training), "the test table")


def _split_by_random_pairs(
    backend: Backend, settings: Settings, period: Period | None, timer: StepTimer
) -> EvaluationSplit:
    """Test on a random fifth of the pairs of user and item, and train on the others.

    Tuning does this on a log without times, which has no later period to test on.
    """
    data = _ingest(backend, settings, period, timer)
    # With the seed itself, this would hold out the very pairs that the ranker holds out next.
    hold_out = replace(HoldOut.of(data), seed=settings.seed + _TUNING_SEED_OFFSET)
    try:
        split = split_whole(data, hold_out)
    except NotEnoughData as error:
        raise InputError(f"Cannot tune, since {error}.") from None
    # The events are read again, since `evaluation.where` needs columns that the blocks lack.
    events = _usable_events(_open_test_log(backend.spark, settings, period), settings, data)
    held_out_events = events.join(_pairs_in(split.held_out, data), [USER, ITEM], "left_semi")
    return EvaluationSplit(split.training, held_out_events, "held-out pairs")


def _ingest(backend: Backend, settings: Settings, period: Period | None, timer: StepTimer) -> Dataset:
    """Ingest the log through a period, in blocks that are small enough for every model that is compared."""
    # `PRESENT` names the team's present system, which is not fitted.
    models = [MODELS[name] for name in settings.evaluation.models if name != PRESENT]
    block_rows = min((model.block_rows(settings) for model in models), default=BLOCK_ROWS)
    return read_dataset(settings, period, backend.child(), timer, block_rows)


def _pairs_in(blocks: Blocks[EventBlock], data: Dataset) -> DataFrame:
    """Return the user and the item of each event in the blocks, whose items have `data`'s indices."""
    item_ids = data.backend.broadcast(data.catalogue.ids)

    def rows_of(events: EventBlock) -> list[pa.RecordBatch]:
        columns = {USER: events.users.take(events.user_rows), ITEM: item_ids.value.take(events.items)}
        return pa.table(columns).to_batches()

    schema = StructType().add(USER, data.ids.types[USER]).add(ITEM, data.ids.types[ITEM])
    return blocks.to_rows(rows_of, schema)


def _last_whole_period(spark: SparkSession, settings: Settings) -> Period:
    """Return the period of the latest event if the log reaches nearly to its end, or else the one before."""
    events = _all_events(spark, settings)
    period = events.period
    is_whole = events.latest >= period.start + _WHOLE_PERIOD_SHARE * (period.end - period.start)
    return period if is_whole else period_before(period, count=1, calendar=settings.period)


def _all_events(spark: SparkSession, settings: Settings) -> CheckedEvents:
    """Read and check the whole log, to learn the time and the period of its latest event."""
    with reading_options(spark, settings.period.timezone):
        return read_events(open_log(spark, settings, period=None), settings)


def _open_test_log(spark: SparkSession, settings: Settings, period: Period | None) -> EventLog:
    """Open the events through `period` that pass `evaluation.where`, the SQL for which events may be hits."""
    if not settings.evaluation.where:
        return open_log(spark, settings, period)
    if settings.history:
        raise InputError(
            "evaluation.where needs the source's own columns, which [history] lacks. Remove one."
        )
    return _parse_test_rows(open_table(spark, "events", settings.events, period), settings, period)


def _parse_test_rows(table: Table, settings: Settings, period: Period | None) -> EventLog:
    """Parse as events those of the table's rows that pass `evaluation.where`."""
    # Under this section, an error in the SQL is reported as one of `evaluation.where`.
    filtered = replace(table, section="evaluation").where(settings.evaluation.where)
    with reading_options(table.frame.sparkSession, settings.period.timezone):
        return parse_log(replace(table, frame=filtered.frame), settings, period)


def _usable_events(log: EventLog, settings: Settings, training: Dataset) -> DataFrame:
    """Check a log, and return its usable rows with ids of the training data's types and spellings."""
    with reading_options(training.backend.spark, settings.period.timezone):
        usable = Table(log.section, read_events(log, settings).usable)
    for column in (USER, ITEM):
        usable = with_ids(usable, column, column, training.ids.types[column])
    if not training.is_respelled:
        return usable.frame
    return respelled(respelled(usable.frame, USER, training), ITEM, training)


def _settings_for_test_table(settings: Settings, table: Table) -> Settings:
    """Drop the settings for columns that a fixed test table lacks, unless the metrics need them.

    The result is only for parsing that table as events.
    """
    events = settings.events
    evaluation = settings.evaluation

    def table_has(expression: str | None) -> bool:
        return bool(expression and table.has_column_or_expression(expression))

    # An event's id, its kind and the SQL for which events make an item seen matter only in training.
    changes: dict[str, object] = {"id": None, "kind": None, "seen": None}
    if not table_has(events.time):
        changes |= {"time": None, "time_format": None}
    if not table_has(events.basket):
        changes["basket"] = None
    if not all(map(table_has, events.named_contexts.values())):
        changes["context"] = []
    metrics_need_weight = evaluation.min_weight is not None or evaluation.candidates == "rated"
    if not metrics_need_weight and events.weight not in table.names:
        changes["weight"] = None
    # The ranker's settings are reset, since `ranker.where` may name a column that the table lacks.
    return settings.model_copy(
        update={"events": events.model_copy(update=changes), "ranker": RankerSettings()}
    )
