"""Whom to recommend for, and in which context."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dfm_spark.kernels.features import FeatureSpace
from dfm_spark.kernels.queries import context_indices
from dfm_spark.kernels.scoring import Requests
from dfm_spark.training import UserBlock
from recs_core.columns import CONTEXT, USER
from recs_core.errors import InputError, choices
from recs_core.inputs.dataset import Dataset
from recs_core.inputs.ids import id_column
from recs_core.inputs.table import Table, blaming_input, try_cast
from recs_core.kernels.arrow import positions
from recs_core.settings import RequestSettings, Settings


def check_settings(settings: Settings) -> None:
    dfm, events = settings.dfm, settings.events
    if dfm.objective == "rating" and not events.weight:
        raise InputError("dfm.objective = 'rating' needs events.weight, the column that holds the ratings.")
    if dfm.session and not events.time:
        raise InputError("dfm.session needs events.time, to tell which items came before an event.")
    if (dfm.context or dfm.requests) and not events.context:
        raise InputError("dfm.context and dfm.requests need events.context, the contexts to learn from.")
    for name in dfm.context.keys() - events.named_contexts.keys():
        raise InputError(
            f"dfm.context.{name} is not in events.context. {choices(name, events.named_contexts)}"
        )


def usual_context(settings: Settings, space: FeatureSpace) -> dict[str, str | None]:
    """`dfm.context`, as text the way Spark writes it."""
    given = {
        name: str(x).lower() if isinstance(x, bool) else str(x) for name, x in settings.dfm.context.items()
    }
    for name, value in given.items():
        if value not in (known := space.fields[f"context.{name}"].to_pylist()):
            raise InputError(f"No event has the dfm.context.{name} {value!r}. {choices(value, known[:50])}")
    return {name: given.get(name) for name in space.contexts}


def read_requests(frame: DataFrame, data: Dataset, settings: Settings) -> DataFrame:
    """The distinct rows of user and context, a struct of text."""
    given = settings.dfm.requests or RequestSettings()
    table = Table("dfm.requests", frame).where(given.where)
    values = [
        table.column("context", name).cast("string").alias(name) for name in settings.events.named_contexts
    ]
    picked = table.frame.select(
        F.when(~table.malformed, id_column(table, "user", given.user).cast("string")).alias("text"),
        F.struct(*values).alias(CONTEXT),
        table.as_json().alias("row"),
    ).withColumn(USER, try_cast("text", data.user_type.simpleString()))
    with blaming_input(table.section):
        if bad := picked.where(F.col(USER).isNull()).head(1):
            raise InputError(
                f"[dfm.requests] has a row without a user id like the events': {bad[0]['row'][:300]}"
            )
    return picked.select(USER, CONTEXT).distinct()


def requests_of(
    block: UserBlock, asked: list[pa.Table], usual: dict[str, str | None], space: FeatureSpace
) -> tuple[pa.Array, dict[str, pa.Array], Requests]:
    """The requests made, and one in the usual context for each other user. With their users and contexts."""
    audience = block.audience
    assert audience is not None
    assert block.real is not None
    named = pa.concat_arrays([audience.users[:0], *(table[USER].combine_chunks() for table in asked)])
    rows = positions(named, audience.users)
    others = np.setdiff1d(np.arange(len(audience.users)), rows)
    contexts = {
        name: pa.concat_arrays(
            [table[CONTEXT].combine_chunks().field(name) for table in asked]
            + [pa.repeat(pa.scalar(value, pa.string()), len(others))]
        )
        for name, value in usual.items()
    }
    rows = np.append(rows, others)

    def of_rows(by_user: np.ndarray, unknown: int) -> np.ndarray:
        return np.concatenate([by_user, np.full((1, *by_user.shape[1:]), unknown, by_user.dtype)])[rows]

    seen = audience.seen._replace(starts=np.append(audience.seen.starts, audience.seen.starts[-1])).take(rows)
    situations = space.situations(context_indices(contexts, space, len(rows)), of_rows(audience.sessions, -1))
    requests = Requests(
        of_rows(block.factors, 0), of_rows(block.real, 0), of_rows(audience.profiles, -1), situations, seen
    )
    return pa.concat_arrays([named, audience.users.take(others)]), contexts, requests
