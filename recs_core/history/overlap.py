"""Measuring what an input batch's new events share with the history, for the guard's checks of it."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from recs_core.columns import IS_NEW, ITEM, TIME, USER
from recs_core.config.periods import DAY
from recs_core.guard.calendar import DailyCounts
from recs_core.guard.input_batch_checks import MIN_IDS, IdCounts, Overlap, UsualIds
from recs_core.spark.spellings import spelling_key

_USUAL_STRETCHES = 30  # So many nights include a weekly or monthly change of the range on offer.
_MIN_STRETCHES = 4  # A stretch is shortened until the history has so many.


def bound_overlap(new_events: DataFrame, stored_events: DataFrame) -> Overlap:
    """Return an overlap that is no better than the true one, for a third of the work. Most nights pass on it.

    An item counts as known only if one of tonight's users had it before. The foreign counts are upper
    bounds: a foreign event has both an unknown user and an unknown item.
    """
    events = _with_keys(new_events)
    earlier_events = _with_keys(stored_events).join(events.select(USER), USER, "left_semi")
    both = events.withColumn(IS_NEW, F.lit(True)).unionByName(earlier_events.withColumn(IS_NEW, F.lit(False)))
    # Each event becomes a row for its user and one for its item. Hashes give both ids one type.
    id_by_role = F.create_map(F.lit(USER), F.xxhash64(USER), F.lit(ITEM), F.xxhash64(ITEM))
    ids = both.select(F.explode(id_by_role).alias("role", "id"), IS_NEW)
    by_id = ids.groupBy("role", "id").agg(
        F.count_if(IS_NEW).alias("events"), F.bool_or(~F.col(IS_NEW)).alias("is_known")
    )
    totals = (
        by_id.where(F.col("events") > 0)
        .groupBy("role")
        .agg(
            F.count("*").alias("ids"),
            F.count_if("is_known").alias("known_ids"),
            F.sum("events").alias("events"),
            F.sum(F.when(F.col("is_known"), 0).otherwise(F.col("events"))).alias("unknown_events"),
        )
    )
    by_role = {row.role: row for row in totals.collect()}
    users, items = by_role[USER], by_role[ITEM]
    return Overlap(
        events=users.events,
        ids={role: IdCounts(row.ids, row.known_ids) for role, row in by_role.items()},
        foreign_events=min(users.unknown_events, items.unknown_events),
        foreign_users=users.ids - users.known_ids,
        foreign_items=items.ids - items.known_ids,
    )


def measure_overlap(new_events: DataFrame, stored_events: DataFrame) -> Overlap:
    """Count the known and the foreign users and items of the new events. Ids match in any spelling."""
    events = _with_keys(new_events)
    stored = _with_keys(stored_events)
    for role in (USER, ITEM):
        # The first join keeps only tonight's ids, so that few of the history's rows are shuffled.
        known_ids = stored.select(role).join(events.select(role), role, "left_semi").distinct()
        marks = known_ids.withColumn(f"known_{role}", F.lit(True))
        events = events.join(marks, role, "left").fillna({f"known_{role}": False})

    has_a_known_id = F.col(f"known_{USER}") | F.col(f"known_{ITEM}")
    events = events.withColumn("is_user_tied", F.bool_or(has_a_known_id).over(Window.partitionBy(USER)))
    events = events.withColumn("is_foreign", ~F.bool_or("is_user_tied").over(Window.partitionBy(ITEM)))
    counts = [F.count("*").alias("events"), F.count_if("is_foreign").alias("foreign_events")]
    for role in (USER, ITEM):
        counts += [
            F.count_distinct(role).alias(role),
            F.count_distinct(F.when(F.col(f"known_{role}"), F.col(role))).alias(f"known_{role}"),
            F.count_distinct(F.when(F.col("is_foreign"), F.col(role))).alias(f"foreign_{role}"),
        ]
    [totals] = events.agg(*counts).collect()
    return Overlap(
        events=totals["events"],
        ids={role: IdCounts(totals[role], totals[f"known_{role}"]) for role in (USER, ITEM)},
        foreign_events=totals["foreign_events"],
        foreign_users=totals[f"foreign_{USER}"],
        foreign_items=totals[f"foreign_{ITEM}"],
    )


def measure_usual_ids(stored_events: DataFrame, stored: DailyCounts, new: DailyCounts) -> UsualIds:
    """Find the recent stretch of the history with the smallest share of known users, and likewise of items.

    `stored` and `new` count the history's events and the input batch's new ones.
    """
    days_back = max(stored) - F.floor(F.col(TIME) / DAY)
    stretch = F.floor(days_back / stretch_days(stored, new))  # The latest stretch is 0.
    usual = {}
    for role in (USER, ITEM):
        ids = _with_keys(stored_events).select(role, stretch.alias("stretch")).distinct()
        is_known = F.max("stretch").over(Window.partitionBy(role)) > F.col("stretch")
        by_stretch = ids.withColumn("is_known", is_known).groupBy("stretch")
        rows = by_stretch.agg(F.count("*"), F.count_if("is_known")).collect()
        least_known = least_known_stretch(
            {number: IdCounts(distinct, known) for number, distinct, known in rows}
        )
        if least_known:
            usual[role] = least_known
    return usual


def stretch_days(stored: DailyCounts, new: DailyCounts) -> int:
    """Return the length of the history's stretches with which new events are compared: the events' span."""
    new_span = max(new) - min(new) + 1
    stored_span = max(stored) - min(stored) + 1
    return max(min(new_span, stored_span // _MIN_STRETCHES), 1)


def least_known_stretch(by_stretch: dict[int, IdCounts]) -> IdCounts | None:
    """Pick the recent stretch with the smallest share of known ids. The latest stretch has the number 0."""
    first_stretch = max(by_stretch, default=0)  # Nothing can be known in it.
    telling = [
        ids
        for number, ids in sorted(by_stretch.items())
        if number < min(first_stretch, _USUAL_STRETCHES) and ids.distinct >= MIN_IDS
    ]
    return min(telling, key=lambda ids: ids.known_share, default=None)


def _with_keys(events: DataFrame) -> DataFrame:
    """Return each event's user, item and time, with the ids as the keys that all their spellings share."""
    return events.select(*(spelling_key(events, role).alias(role) for role in (USER, ITEM)), TIME)
