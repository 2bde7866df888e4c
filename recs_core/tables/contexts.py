"""Lists in contexts. A *request* is a user, with a value for each context column, such as the device."""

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
    """Return a table's distinct requests as the columns user and context, a struct of text values.

    The table has a column under each context's name. The SQL that made the events' contexts is not applied.
    """
    table = ids.select(table, USER)
    context_values = [
        value_text(table.column(setting="events.context", sql=name)).alias(name)
        for name in settings.events.named_contexts
    ]
    return table.frame.select(USER, F.struct(*context_values).alias(CONTEXT)).distinct()


def warn_of_unknown_values(requests: DataFrame, known_values: dict[str, pa.Array]) -> None:
    """Warn of requested context values that no event has. `known_values` has the events' values by context.

    A new device must not stop the night's run, yet "09" for 9 must not pass in silence.
    """
    for name, event_values in known_values.items():
        requested = requests.select(F.col(CONTEXT)[name].alias(CONTEXT)).dropna().distinct()
        requested_values = to_arrow(requested.limit(limits.CONTEXT_VALUES.most))[CONTEXT]
        is_unknown = indices_of(requested_values, event_values) < 0
        if is_unknown.any():
            example = min(requested_values.filter(is_unknown).to_pylist())
            log.warning(
                f"No event has the {name} of some requests, such as {example!r}. It adds nothing there."
            )


def in_contexts(users: Users, requests: pa.Table, default_context: dict[str, str | None]) -> Users:
    """Return a row of `Users` for each of a block's requests, with the request's context.

    Each served user without a request follows, in the model's default context, `default_context`.

    A served user is one who gets a list without being asked for. A request's user may be unknown to the
    model.
    """
    requested_ids = requests[USER].combine_chunks()
    requested_contexts = requests[CONTEXT].combine_chunks()
    has_no_request = indices_of(users.ids, requested_ids) < 0
    other_ids = users.ids.filter(users.served & has_no_request)
    other_contexts = pa.repeat(pa.scalar(default_context, requested_contexts.type), len(other_ids))
    all_ids = pa.concat_arrays([requested_ids, other_ids])
    all_contexts = pa.concat_arrays([requested_contexts, other_contexts])
    return replace(users.find(all_ids), contexts=all_contexts)
