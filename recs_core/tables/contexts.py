"""Requests: lists for users in given contexts."""

from dataclasses import replace

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core import limits
from recs_core.columns import CONTEXT, USER
from recs_core.config.settings import Settings
from recs_core.console import log
from recs_core.inputs.id_tables import IdColumns
from recs_core.inputs.table import Table, value_text
from recs_core.numerics.arrow import indices_of
from recs_core.numerics.users import Users
from recs_core.spark.runtimes import to_arrow


def read_requests(table: Table, ids: IdColumns, settings: Settings) -> DataFrame:
    """Return the distinct rows of user and context, which is a struct of text."""
    table = ids.select(table, USER)
    values = [
        value_text(table.column("context", name)).alias(name) for name in settings.events.named_contexts
    ]
    return table.frame.select(USER, F.struct(*values).alias(CONTEXT)).distinct()


def warn_of_unknown_values(requests: DataFrame, known: dict[str, pa.Array]) -> None:
    """Warn and go on: a new device must not stop the night's run, yet "09" for 9 must not pass in silence."""
    for name in known:
        asked = requests.select(F.col(CONTEXT)[name].alias(CONTEXT)).dropna().distinct()
        values = to_arrow(asked.limit(limits.CONTEXT_VALUES.most))[0]
        if unknown := values.filter(indices_of(values, known[name]) < 0).to_pylist():
            log.warning(
                f"No event has the {name} of some requests, such as {min(unknown)!r}. It adds nothing there."
            )


def in_contexts(users: Users, requests: pa.Table, usual: dict[str, str | None]) -> Users:
    """Return a row for each request, and one in the usual context for each other user who is served."""
    asked, contexts = requests[USER].combine_chunks(), requests[CONTEXT].combine_chunks()
    others = users.ids.filter(users.served & (indices_of(users.ids, asked) < 0))
    contexts = pa.concat_arrays([contexts, pa.repeat(pa.scalar(usual, contexts.type), len(others))])
    return replace(users.find(pa.concat_arrays([asked, others])), contexts=contexts)
