"""The Spark step of an update's check, which scores a sample's carried lists and fresh lists alike."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import ITEM, RANK, SCORE, USER
from recs_core.config.periods import DAY
from recs_core.dataset.dataset import Dataset
from recs_core.night.checkpoint import Checkpoint
from recs_core.night.id_sets import UserSet, is_sampled
from recs_core.night.losses import SampledLists, Verdict, judge, list_worths
from recs_core.numerics.arrow import indices_of, sorted_unique, take_or
from recs_core.numerics.events import NEVER
from recs_core.numerics.users import Users
from recs_core.pipeline.fitted import FittedModel
from recs_core.runs.user_tables import LISTS, USER_COUNTS
from recs_core.tables.lists import ListMaker

_SAMPLED_USERS = 3000
_IS_REMADE = "is_remade"


def sampled_users(checkpoint: Checkpoint) -> DataFrame:
    """Return the sample of the earlier run's users whose carried lists are compared with fresh ones.

    Their fresh lists are thrown away. If they were published, the sample would look better than all others.
    """
    user_count = checkpoint.run.manifest["guard"]["served"]
    return checkpoint.run.frame(USER_COUNTS).where(F.col("served") & is_sampled(_SAMPLED_USERS, user_count))


def check_carried_lists(
    fitted: FittedModel, data: Dataset, checkpoint: Checkpoint, remade: UserSet
) -> Verdict:
    """Measure what carrying the lists of all but the `remade` users loses. `fitted` has the sampled users."""
    sample = sampled_users(checkpoint).select(USER)
    marked = remade.ids.rows_in(sample).withColumn(_IS_REMADE, F.lit(True))
    marked = marked.union(remade.ids.remove_from(sample).withColumn(_IS_REMADE, F.lit(False)))
    places = checkpoint.run.frame(LISTS).select(USER, ITEM, RANK).join(F.broadcast(marked), USER)
    list_maker = fitted.list_maker

    def measure(block: tuple[tuple[Users, np.ndarray], pa.Table]) -> SampledLists:
        (users, latest_times), earlier_places = block
        return _measured(list_maker.value, users, latest_times, earlier_places)

    with_times = fitted.model.users.zip_with(data.events, lambda users, events: (users, events.latest_times))
    empty_block = (fitted.no_users, np.zeros(0, np.int64))  # For a block that gets places and has no users.
    parts = with_times.with_rows(places, USER, empty_block).map(measure).collect()
    measured = SampledLists(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))
    first_time = min(data.by_day.keys()) * DAY
    return judge(measured, first_time, data.latest, data.settings.update.max_loss)


def _measured(
    list_maker: ListMaker, users: Users, latest_times: np.ndarray, earlier_places: pa.Table
) -> SampledLists:
    """Find the worth of the earlier and of a fresh list, for those of a block's users who have the former."""
    ids = sorted_unique(earlier_places[USER])
    sampled = users.find(ids)
    columns = [USER, ITEM, RANK]
    carried_places = earlier_places.select(columns)
    fresh_batches = [batch.select(columns) for batch in list_maker.recommendations(sampled)]
    fresh_places = pa.Table.from_batches(fresh_batches) if fresh_batches else carried_places[:0]

    # A list's own scores may be lowered for variety, so both are scored as pairs, and in one pass.
    places = pa.concat_tables([carried_places, fresh_places.cast(carried_places.schema)])
    worths = np.zeros(2 * len(ids))
    if len(places) > 0:
        scores = pa.Table.from_batches(list_maker.pair_scores(sampled, places))[SCORE].to_numpy()
        is_fresh = np.arange(len(places)) >= len(carried_places)
        # Of n users, the carried lists get the numbers from 0, and the fresh ones those from n.
        list_rows = indices_of(places[USER], ids) + len(ids) * is_fresh
        worths = list_worths(list_rows, places[RANK].to_numpy(), scores, len(worths))
    carried_worths, fresh_worths = np.split(worths, 2)

    is_remade = indices_of(ids, earlier_places.filter(earlier_places[_IS_REMADE])[USER].combine_chunks()) >= 0
    return SampledLists(
        latest_times=take_or(latest_times, indices_of(ids, users.ids), absent=NEVER),
        fresh_worths=fresh_worths,
        carried_worths=np.where(is_remade, fresh_worths, carried_worths),
    )
