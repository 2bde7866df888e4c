"""Scoring the rows of a stream. Spark cannot zip a stream with blocks, but it can join one with a table."""

import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, StructType

from recs_core.columns import ITEM, SCORE, USER
from recs_core.inputs.table import INTERNAL_PREFIX
from recs_core.numerics.users import Users
from recs_core.pipeline.fitted import FittedModel

_KNOWN_USER = f"{INTERNAL_PREFIX}known_user"
_STATE = f"{INTERNAL_PREFIX}state"
_USERS_PER_BATCH = 1000


def with_stream_scores(
    fitted: FittedModel, stream: DataFrame, user_ids: Column, item_ids: Column, score_name: str
) -> DataFrame:
    """Add a column with the score of each row's user and item, which is null if either id is.

    The ids must have the model's types. Each row is joined with the model's state of its user.
    """
    list_maker = fitted.list_maker
    no_users = fitted.no_users
    id_array = fitted.ids.array

    def score(state: bytes | None, user: Any, item: Any) -> float | None:
        """Score one pair. `state` is the pickled user, or None for one whom the model does not know."""
        if user is None or item is None:
            return None
        users = no_users if state is None else pickle.loads(state)
        pair = pa.table({USER: id_array(USER, [user]), ITEM: id_array(ITEM, [item])})
        [scored] = list_maker.value.pair_scores(users, pair)
        return scored[SCORE][0].as_py()

    states = _user_states(fitted)
    rows = stream.join(states, user_ids == F.col(_KNOWN_USER), "left")
    scores = F.udf(score, "float")(_STATE, user_ids, item_ids)
    return rows.withColumn(score_name, scores).drop(_KNOWN_USER, _STATE)


def _user_states(fitted: FittedModel) -> DataFrame:
    """Return a cached row for each user of the model: the id, and a pickle of `Users` with only that user."""
    schema = StructType().add(_KNOWN_USER, fitted.ids.types[USER]).add(_STATE, BinaryType())
    states, _ = fitted.backend.cache(fitted.model.users.to_rows(_pickle_each_user, schema), "user states")
    return states


def _pickle_each_user(users: Users) -> Iterator[pa.RecordBatch]:
    """Yield a block's users as rows of id and pickled state."""
    for start in range(0, len(users), _USERS_PER_BATCH):
        rows = np.arange(start, min(start + _USERS_PER_BATCH, len(users)))
        states = [pickle.dumps(users.take(np.array([row]))) for row in rows]
        yield pa.RecordBatch.from_pydict({_KNOWN_USER: users.ids.take(rows), _STATE: states})
