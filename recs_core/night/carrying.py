"""Carrying the other users' rows from the earlier run into an update's tables."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyspark.sql import DataFrame

from recs_core.inputs.id_sets import IdSet
from recs_core.night.checkpoint import Checkpoint
from recs_core.numerics.catalogue import Catalogue
from recs_core.pipeline.shared_tables import with_items_renumbered
from recs_core.runs.user_tables import user_of, without_users
from recs_core.spark.backend import Backend


def carried_rows(checkpoint: Checkpoint, table: str, remade: IdSet) -> DataFrame:
    """Return the rows of the earlier run's table that belong to a user, and not to one of the `remade`."""
    return without_users(checkpoint.run, table, remade).where(user_of(table).isNotNull())


def renumbered(users: DataFrame, earlier: Catalogue, catalogue: Catalogue, backend: Backend) -> DataFrame:
    """Renumber the items in carried rows of `model/users`, from the `earlier` catalogue to the present."""
    keeps_its_numbers = catalogue.ids[: len(earlier)].equals(earlier.ids)  # New items come last, if at all.
    if keeps_its_numbers:
        return users
    mapping = backend.broadcast(earlier.index.mapping_to(catalogue.index))

    def renumber(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        to_present_index = mapping.value
        for batch in batches:
            yield from with_items_renumbered(pa.Table.from_batches([batch]), to_present_index).to_batches()

    return users.mapInArrow(renumber, users.schema)
