"""Building the catalogue: the item index, with each item's features and what the rules say of it."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from recs_core.columns import FINGERPRINT, ID, LABEL, PRICE, SIGNAL
from recs_core.config.settings import Settings
from recs_core.dataset import id_warnings
from recs_core.inputs.entities import Entities
from recs_core.numerics.arrow import indices_of, sorted_unique, take_or_null
from recs_core.numerics.catalogue import Catalogue
from recs_core.rules.registry import rules_of
from recs_core.spark.runtimes import to_arrow


def build_catalogue(
    ids_in_events: pa.Array, items: Entities | None, users: Entities | None, settings: Settings
) -> Catalogue:
    """Number the items that are in the events or in the items table, in the order of their ids.

    Each item gets its properties from the items table, and then what the rules decide of it. The users table
    is there for the rules, which read its markets.
    """
    if items is None:
        return Catalogue.of(ids_in_events.sort())
    # The items table's usable rows, collected on the driver.
    listed = to_arrow(items.listed)
    items.uncache()
    ids_in_table = listed[ID].combine_chunks()
    ids = sorted_unique(pa.concat_arrays([ids_in_events, ids_in_table]))
    if len(ids) == len(ids_in_events) + len(ids_in_table):
        raise id_warnings.no_shared_ids("items", ids_in_table[0].as_py(), ids_in_events[0].as_py())
    id_warnings.warn_of_unlisted_items(ids_in_events, ids_in_table)

    rows = take_or_null(listed, indices_of(ids, ids_in_table))  # One per item, and null for an unlisted item.
    # The values of the columns that `ranker.signals` names, which become `numbers`: items × signals.
    signals = [rows[f"{SIGNAL}{number}"].to_numpy() for number in range(len(settings.ranker.signals))]
    catalogue = replace(
        Catalogue.of(ids),
        labels=rows[LABEL].combine_chunks(),
        is_new=indices_of(ids, ids_in_events) < 0,
        # A fingerprint is a hash of an item's features, and leads to their profile.
        profiles=items.profiles.index.find(rows[FINGERPRINT]),
        numbers=np.reshape(signals, (len(signals), len(ids))).T,
    )
    if PRICE in rows.column_names:
        catalogue = replace(catalogue, prices=rows[PRICE].to_numpy())
    for rule in rules_of(settings):
        catalogue = rule.on_items(catalogue, rows, users.listed if users else None)
    return catalogue
