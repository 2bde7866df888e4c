"""The table `experiment`, with what each user did since the start and before it, and its report."""

from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, StringType, StructType

from recs_core.columns import ARM, USER
from recs_core.config.periods import DAY, parse_iso_time, to_datetime
from recs_core.dataset.dataset import Dataset
from recs_core.experiment.arms import CONTROL, MODEL, arm_names, in_control_group
from recs_core.experiment.lift import CAP_QUANTILE, ArmSums, measure_lift
from recs_core.experiment.verdict import verdict
from recs_core.numerics.events import EventBlock
from recs_core.numerics.users import Users
from recs_core.storage.entries import Entry

_DAYS_BEFORE = 56  # So much of each user's past predicts their outcome.


def start_of_experiment(previous: Entry | None, data: Dataset) -> int:
    """Return the time after which events count: the latest event of the first run with these groups."""
    experiment = data.settings.experiment
    assert experiment is not None
    earlier = previous.manifest.get("health", {}).get("experiment") if previous else None
    if earlier and (earlier["name"], earlier["control"]) == (experiment.name, experiment.control):
        return min(parse_iso_time(earlier["start"]), data.latest)
    return data.latest


def outcomes(data: Dataset, start: int) -> DataFrame:
    """Return the rows of the table `experiment` for the dataset's users."""
    experiment = data.settings.experiment
    assert experiment is not None
    measures = _measures(data)
    prices = data.backend.broadcast(np.nan_to_num(data.catalogue.prices))

    def rows_of(block: tuple[Users, EventBlock]) -> list[pa.RecordBatch]:
        """Count the events that lists aim at and that were not refunded, and sum their prices."""
        users, events = block
        counts = events.is_target & (events.net_weights > 0)
        worths = {"events": counts, "revenue": counts * prices.value[events.items]}
        is_during = events.times > start
        is_before = ~is_during & (events.times > start - _DAYS_BEFORE * DAY)
        columns = {USER: users.ids, ARM: arm_names(in_control_group(users.ids, experiment))}
        for measure in measures:
            for name, is_in_span in ((measure, is_during), (f"{measure}_before", is_before)):
                sums = np.bincount(events.user_rows, worths[measure] * is_in_span, len(users))
                columns[name] = sums.astype(float)
        # An id that only an excluded pair has is no user.
        return pa.table(columns).filter(users.served | events.has_events).to_batches()

    schema = StructType().add(USER, data.ids.types[USER]).add(ARM, StringType())
    for measure in measures:
        schema = schema.add(measure, DoubleType()).add(f"{measure}_before", DoubleType())
    return data.users.zip(data.events).to_rows(rows_of, schema)


def experiment_report(table: DataFrame, data: Dataset, start: int) -> dict[str, Any]:
    """Compare the arms in a run's table `experiment`. The verdict is on revenue, if there are prices."""
    experiment = data.settings.experiment
    assert experiment is not None
    days = (data.latest - start) / DAY
    report: dict[str, Any] = {
        **experiment.model_dump(),
        "start": to_datetime(start).isoformat(),
        "days": days,
    }
    lifts = {}
    for measure in _measures(data):
        sums = _sums_by_arm(table, measure)
        lift = lifts[measure] = measure_lift(sums[MODEL], sums[CONTROL], days)
        report["users"] = {arm: arm_sums.users for arm, arm_sums in sums.items()}
        report[measure] = {
            "per_user": {arm: arm_sums.y / max(arm_sums.users, 1) for arm, arm_sums in sums.items()},
            "lift": lift and lift._asdict(),
        }
    deciding_measure = "revenue" if "revenue" in lifts else "events"
    report["verdict"] = verdict(lifts[deciding_measure], deciding_measure, days)
    return report


def _measures(data: Dataset) -> list[str]:
    return ["events", "revenue"] if data.settings.value("items.price") else ["events"]


def _sums_by_arm(table: DataFrame, measure: str) -> dict[str, ArmSums]:
    """Cap each user's outcome and their figure from before the start, and sum both by arm."""
    columns = [F.col(measure), F.col(f"{measure}_before")]
    [caps] = table.agg(*map(_cap_of, columns)).collect()
    y, x = (F.least(column, F.lit(cap)) for column, cap in zip(columns, caps, strict=True))
    aggregates = [F.count("*"), F.count_if(y > 0), *map(F.sum, (y, x, y * y, x * y, x * x))]
    sums = dict.fromkeys((MODEL, CONTROL), ArmSums(0, 0, 0, 0, 0, 0, 0))
    for arm, *values in table.groupBy(ARM).agg(*aggregates).collect():
        sums[arm] = ArmSums(*values)
    return sums


def _cap_of(values: Column) -> Column:
    """Return the aggregate that finds the most that a user may count for: a quantile of the positive values.

    It ignores the arms, and so favours neither.
    """
    return F.coalesce(F.percentile_approx(F.when(values > 0, values), CAP_QUANTILE), F.lit(0.0))
