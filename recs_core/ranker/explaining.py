"""The columns `source` and `because` of ranked lists.

Throughout, `entries` is the lists as users × positions of entries of `Shortlist.pairs`, with −1 if empty.
"""

from collections.abc import Mapping

import numpy as np

from recs_core.numerics.arrow import take_or
from recs_core.numerics.reasons import Reasons, replace_reasons
from recs_core.ranker.kernels.learning import RankingModel
from recs_core.ranker.kernels.pairs import edge_weights, reduce_rows
from recs_core.ranker.kernels.signals import group_of
from recs_core.ranker.kernels.tables import FeatureTables
from recs_core.ranker.shortlisting import Shortlist

# The value of the column `source` for each group of signals.
_SOURCE_OF_GROUP = {
    "history": "history",
    "sequence": "history",
    "user_features": "user_features",
    "item_features": "item_features",
    "repeat": "repeat",
    "columns": "item_features",
    "trend": "trend",
}
_GROUPS = list(_SOURCE_OF_GROUP)
_IMPERSONAL_GROUPS = ("columns", "trend")  # Their signals are the same for every user.


def leading_groups(
    ranking_model: RankingModel, shortlist: Shortlist, inputs: np.ndarray, entries: np.ndarray
) -> np.ndarray:
    """Find the group of signals that lifts each listed item most above the user's mean candidate.

    Returns users × positions of indices into `_GROUPS`, with −1 at an empty position. A group is named only
    if it does lift the item, and a personal group only if the item has one of its signals above zero. The
    trend can always be named.

    The group, such as "history" or "repeat", is the start of a signal's name, and decides the column
    `source`. A *personal* group's signals differ between users. `entries` is the lists, as users × positions
    of entries of `shortlist.pairs`, or −1. `inputs` has the standardised signals of every entry.
    """
    is_filled = entries >= 0
    listed_entries = entries[is_filled]
    users, _ = np.nonzero(is_filled)
    # Listed entries × signals: about how much each signal raises the logit above the user's mean.
    lifts = _signal_lifts(ranking_model, shortlist, inputs, listed_entries, users)

    group_lifts = np.full((len(_GROUPS), len(listed_entries)), -np.inf)
    for number, group in enumerate(_GROUPS):
        is_in_group = np.array([group_of(name) == group for name in ranking_model.names])
        if not is_in_group.any():
            continue
        lift = lifts @ is_in_group.astype(np.float32)
        may_be_named = lift > 0
        if group == "trend":
            may_be_named[:] = True
        if group not in _IMPERSONAL_GROUPS:
            names = [name for name in ranking_model.names if group_of(name) == group]
            may_be_named &= np.any([shortlist.signals[name][listed_entries] > 0 for name in names], axis=0)
        group_lifts[number] = np.where(may_be_named, lift, -np.inf)

    groups = np.full(entries.shape, -1)
    groups[is_filled] = group_lifts.argmax(axis=0)
    return groups


def _signal_lifts(
    ranking_model: RankingModel,
    shortlist: Shortlist,
    inputs: np.ndarray,
    entries: np.ndarray,
    users: np.ndarray,
) -> np.ndarray:
    """Estimate what each signal adds to the logits of a flat array of `entries`, which belong to `users`.

    A *lift* is the network's slope for the signal, times the signal's distance from its mean over the user's
    shortlist. `inputs` is all entries × signals, and the result is the given entries × signals.

    The entries are those of `shortlist.pairs`, users × items. The lifts decide a listed item's `source`.
    """
    indptr = shortlist.pairs.indptr
    by_signal = inputs.T  # This is how the inputs lie in memory.
    entry_counts = np.maximum(np.diff(indptr), 1)
    user_means = reduce_rows(np.add, by_signal, indptr).T / entry_counts[:, None]
    listed_inputs = by_signal.take(entries, axis=1).T
    return ranking_model.network.slopes(listed_inputs) * (
        listed_inputs - user_means.astype(np.float32)[users]
    )


def sources_of(groups: np.ndarray, source_names: list[str], cold_count: int) -> np.ndarray:
    """Translate the `leading_groups` into the column `source`, as indices into the model's `source_names`.

    The last `cold_count` positions of each list hold cold items, which only their features can have found.

    `groups` is users × positions, with the number of the group of signals that lifts each listed item most,
    or −1 at an empty position. `_SOURCE_OF_GROUP` has the groups in that order.
    """
    source_by_group = np.array([source_names.index(source) for source in _SOURCE_OF_GROUP.values()])
    sources = take_or(source_by_group, groups, -1)
    first_cold = sources.shape[1] - cold_count
    sources[:, first_cold:] = source_names.index("item_features")
    return sources


def add_sequence_reasons(
    details: Mapping[str, np.ndarray],
    feature_tables: FeatureTables,
    shortlist: Shortlist,
    entries: np.ndarray,
    groups: np.ndarray,
) -> None:
    """Change the model's reasons in `details` to the user's items that lead to the listed items in visits.

    That is done where "sequence" is the item's leading group in `groups`, or where the model gave no reason.
    The link's strength is its larger weight in the two graphs of visits.

    A *reason* is the user's own item that the column `because` names. `entries` is the lists, as users ×
    positions of entries of `shortlist.pairs`, or −1. `groups` has the group of signals that lifts each listed
    item most, and "sequence" is the signals from the graphs of visits.
    """
    # This shares its arrays with `details`, so `details` changes in place.
    reasons = Reasons.from_details(details)
    wants_sequence_reason = (groups == _GROUPS.index("sequence")) | (reasons.items < 0)
    wanted_entries = np.where(wants_sequence_reason, entries, -1)
    own_items = take_or(shortlist.preceding_items, wanted_entries, -1)
    listed_items = take_or(shortlist.pairs.indices, wanted_entries, -1)
    strengths = np.maximum(
        edge_weights(feature_tables.follows, own_items.ravel(), listed_items.ravel()),
        edge_weights(feature_tables.near, own_items.ravel(), listed_items.ravel()),
    )
    proposed = Reasons(own_items, strengths.reshape(entries.shape))
    # A proposed reason is taken only if its item may be named, and its link is strong and supported.
    replace_reasons(reasons, proposed, listed_items, shortlist.constraints)
