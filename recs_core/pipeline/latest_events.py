"""`model/events`: each user's latest events, to which a web process adds those of the visit in progress."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import FloatType, IntegerType, LongType, StringType, StructType

from recs_core.columns import CONTEXT, ITEM, KIND, TIME, USER, WEIGHT
from recs_core.dataset.dataset import Dataset
from recs_core.numerics.events import EventBlock
from recs_core.numerics.item_index import ItemIndex

_EVENTS_PER_USER = 500  # A request folds all of them in, so this bounds its time.
_ROWS_PER_BATCH = 65_536


def latest_events(data: Dataset, model_index: ItemIndex) -> DataFrame:
    """Return a row for each of the users' latest events. Its `item` is an index in the model's catalogue."""
    events = data.settings.events
    schema = StructType().add(USER, data.ids.types[USER]).add(ITEM, IntegerType())
    schema = schema.add(TIME, LongType()).add(WEIGHT, FloatType()).add(KIND, StringType())
    for number in range(len(events.context)):
        schema = schema.add(f"{CONTEXT}{number}", StringType())
    return data.events_in(model_index).to_rows(_rows_of, schema)


def _rows_of(events: EventBlock) -> list[pa.RecordBatch]:
    """Turn the latest events of a block's users into rows."""
    user_rows = events.user_rows
    latest_first = np.lexsort((-events.times, user_rows))
    # The order keeps each user's events where they were, so a position in it tells how many are later.
    later_counts = np.arange(len(user_rows)) - events.indptr[user_rows]
    kept = latest_first[later_counts < _EVENTS_PER_USER]

    kinds = pa.nulls(len(kept)) if events.kinds is None else events.kinds.take(kept)
    columns = {
        USER: events.users.take(user_rows[kept]),
        ITEM: events.items[kept].astype(np.int32),
        TIME: events.times[kept],
        WEIGHT: events.weights[kept],
        KIND: kinds.cast(pa.string()),
    }
    for number, values in enumerate(events.contexts):
        columns[f"{CONTEXT}{number}"] = values.take(kept).cast(pa.string())
    return pa.table(columns).to_batches(_ROWS_PER_BATCH)
