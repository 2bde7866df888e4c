"""Building the catalogue: the item index, with each item's features and what the rules say of it."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from recs_core import limits
from recs_core.columns import FINGERPRINT, ID, ITEM, LABEL, PRICE, PUBLISHED, SIGNAL
from recs_core.config.periods import to_datetime
from recs_core.config.settings import Settings
from recs_core.dataset import id_warnings
from recs_core.errors import InputError
from recs_core.inputs.entities import Entities
from recs_core.inputs.events import CheckedEvents
from recs_core.inputs.spellings import refuse_two_readings
from recs_core.numerics.arrow import take_or_null
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.events import NEVER
from recs_core.numerics.spellings import match_ids, merge_ids
from recs_core.rules.registry import rules_of
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import to_table

_BYTES_PER_ROW = 200  # An estimate for a row of the items table, with its id and its label.


def build_catalogue(
    events: CheckedEvents,
    items: Entities | None,
    users: Entities | None,
    settings: Settings,
    backend: Backend,
) -> Catalogue:
    """Number the items that are in the events or in the items table, in the order of their ids.

    Each item gets its properties from the items table, and then what the rules decide of it. The users table
    is there for the rules, which read its markets. Of an id's spellings, such as 007 and 7, one is kept.
    """
    ids_in_events = events.items
    exactly = settings.events.matches_exactly(ITEM)
    # The items table's usable rows, collected on the driver.
    listed = pa.table({ID: ids_in_events[:0]})
    if items:
        limits.LISTED_ITEMS.check(items.count, "[items]")
        listed = to_table(backend, items.listed, ID, size=_BYTES_PER_ROW * items.count)
    ids_in_table = listed[ID].combine_chunks()
    merged = merge_ids(ids_in_events, ids_in_table, exactly)
    refuse_two_readings(ITEM, settings.events, merged.twice_in_table, merged.twice_in_events)
    ids = merged.ids
    if items is None:
        return _under_rules(Catalogue.of(ids), pa.table({}), users, settings)
    items.uncache()
    is_unlisted = match_ids(ids_in_events, ids_in_table, exactly) < 0
    if is_unlisted.all():
        raise id_warnings.no_shared_ids("items", ids_in_table[0].as_py(), ids_in_events[0].as_py())
    is_new = match_ids(ids, ids_in_events, exactly) < 0
    id_warnings.warn_of_unlisted_items(
        ids_in_events.filter(is_unlisted), len(ids_in_events), ids.filter(is_new)
    )

    # One row per item, which is null for an unlisted item.
    rows = take_or_null(listed, match_ids(ids, ids_in_table, exactly))
    # The values of the columns that `ranker.signals` names, which become `numbers`: items × signals.
    signals = [rows[f"{SIGNAL}{number}"].to_numpy() for number in range(len(settings.ranker.signals))]
    catalogue = replace(
        Catalogue.of(ids),
        labels=rows[LABEL].combine_chunks(),
        is_new=is_new,
        # A fingerprint is a hash of an item's features, and leads to their profile.
        profiles=items.profiles.index.find(rows[FINGERPRINT]),
        numbers=np.reshape(signals, (len(signals), len(ids))).T,
    )
    if PRICE in rows.column_names:
        catalogue = replace(catalogue, prices=rows[PRICE].to_numpy())
    if PUBLISHED in rows.column_names:
        catalogue = _with_published(catalogue, rows[PUBLISHED], events.latest)
    return _under_rules(catalogue, rows, users, settings)


def _under_rules(
    catalogue: Catalogue, rows: pa.Table, users: Entities | None, settings: Settings
) -> Catalogue:
    """Add what each rule decides of the items, from their `rows` of the items table."""
    for rule in rules_of(settings):
        catalogue = rule.on_items(catalogue, rows, users.listed if users else None)
    return catalogue


def _with_published(catalogue: Catalogue, published: pa.ChunkedArray, latest: int) -> Catalogue:
    """Record when each item appears, and leave eligible only those that are out by the `latest` event.

    An item without a time gets `NEVER`, which is before every event, so it has always been out.
    """
    catalogue = replace(catalogue, published=published.fill_null(NEVER).to_numpy()).as_of(latest)
    if not catalogue.eligible.any():
        raise InputError(
            "By items.published, no item is out at the latest event, "
            f"{to_datetime(latest):%Y-%m-%d %H:%M} UTC, so every list would be empty. Check that column."
        )
    return catalogue
