"""Whom to recommend for, and in which context."""

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dfm_spark.kernels.features import FeatureSpace
from dfm_spark.kernels.queries import context_indices
from dfm_spark.kernels.scoring import Requests
from dfm_spark.trained import Members
from recs_core.columns import CONTEXT, USER
from recs_core.console import log
from recs_core.errors import InputError, choices
from recs_core.inputs.asked import id_name, with_ids
from recs_core.inputs.forgetting import forgotten_users, without
from recs_core.inputs.scope import Scope
from recs_core.inputs.sources import open_table
from recs_core.inputs.table import Table, value_text
from recs_core.kernels.arrow import positions
from recs_core.settings import Settings
from recs_core.spark.gateway import to_arrow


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


def stored_requests(scope: Scope, settings: Settings) -> DataFrame | None:
    if not (source := settings.dfm.requests):
        return None
    asked = read_requests(open_table(scope.spark, "dfm.requests", source, scope.period), scope, settings)
    return without(asked, USER, forgotten_users(scope.spark, settings))


def read_requests(table: Table, scope: Scope, settings: Settings) -> DataFrame:
    """The distinct rows of user and context, a struct of text."""
    table = with_ids(table, USER, id_name(table, USER, settings.events.user), scope.user_type)
    values = [
        value_text(table.column("context", name)).alias(name) for name in settings.events.named_contexts
    ]
    return table.frame.select(USER, F.struct(*values).alias(CONTEXT)).distinct()


def warn_of_unknown_values(asked: DataFrame, space: FeatureSpace) -> None:
    """A new device must not stop the night's run, yet "09" for 9 must not pass in silence."""
    for name in space.contexts:
        values = to_arrow(asked.select(F.col(CONTEXT)[name].alias(CONTEXT)).distinct().limit(100_000))[0]
        values = values.drop_null()
        if unknown := values.filter(positions(values, space.fields[f"context.{name}"]) < 0).to_pylist():
            log.warning(
                f"No event has the {name} of some requests, such as {min(unknown)!r}. It adds nothing there."
            )


def warn_of_unused_contexts(frame: DataFrame, space: FeatureSpace) -> None:
    if unused := [name for name in space.contexts if name in frame.columns]:
        log.warning(f"The column {unused[0]!r} is not used here. recommendations(requests=…) takes contexts.")


def with_everyone(asked: pa.Table, users: pa.Array, usual: dict[str, str | None]) -> pa.Table:
    """The requests, and one in the usual context for each other user."""
    others = users.filter(positions(users, asked[USER].combine_chunks()) < 0)
    contexts = pa.repeat(pa.scalar(usual, asked.schema.field(CONTEXT).type), len(others))
    return pa.concat_tables([asked, pa.table([others, contexts], schema=asked.schema)])


def requests_of(
    block: Members, asked: pa.Table, usual: dict[str, str | None], space: FeatureSpace
) -> Requests:
    """A request per row. Without a column of contexts, they are in the usual one."""
    members, has_context = block.of(asked[USER].combine_chunks()), CONTEXT in asked.column_names
    contexts = {
        name: asked[CONTEXT].combine_chunks().field(name)
        if has_context
        else pa.repeat(pa.scalar(value, pa.string()), len(asked))
        for name, value in usual.items()
    }
    situations = space.situations(context_indices(contexts, space, len(asked)), members.sessions)
    audience = members.audience
    return Requests(members.codes, members.real, audience.profiles, situations, audience.access)
