"""Warm starts: the tables that a run leaves in `model/`, and how a later fit adapts them to its own data."""

import numpy as np
import pyarrow as pa

from fire_spark.kernels.similarity import EarlierCosines
from recs_core.columns import FINGERPRINT, ITEM
from recs_core.config.sources import feature_keys
from recs_core.numerics import sparse
from recs_core.numerics.arrow import as_lists, as_matrix, csr_lists, flatten, ids_as_text, indices_of
from recs_core.numerics.profiles import Profiles
from recs_core.numerics.sparse import Csr
from recs_core.runs.warm_start import PreviousRun

PASSES_SAVED = 2  # Subspace iteration needs this many fewer passes if it starts from an earlier V.
_MIN_SHARE_OF_KNOWN_ITEMS = 0.5
# Reused cosines go stale: words' weights shift, and a row that loses a neighbour does not get the next best.
_MAX_DRIFT = 0.2


def basis_table(item_ids: pa.Array, basis: np.ndarray) -> pa.Table:
    """Make the table `model/basis`, with each item's row of V, from which a later fit starts warm."""
    return pa.table({ITEM: item_ids, "vector": as_lists(basis)})


def earlier_basis(previous: PreviousRun | None, item_ids: pa.Array, rank: int) -> np.ndarray | None:
    """Return the previous run's V with a row for each of these items, and zeros for an item that it lacked.

    Returns None if that V is missing, has a lower rank, or has too few of the items.
    """
    if previous is None or previous.run.manifest["settings"]["fire"]["rank"] < rank:
        return None
    # No other setting matters: any basis is a fair first guess, which the passes then fit to the new W.
    table = previous.table("model/basis")
    if table is None:
        return None
    earlier_ids = table[ITEM].combine_chunks()
    earlier_rows = indices_of(ids_as_text(item_ids), ids_as_text(earlier_ids))
    is_known = earlier_rows >= 0
    if np.mean(is_known) < _MIN_SHARE_OF_KNOWN_ITEMS:
        return None
    # An item that the earlier V lacked reads row 0 here, and is set to zero below.
    vectors = as_matrix(table["vector"].take(earlier_rows.clip(0)))
    column_count = min(rank, len(item_ids))
    return vectors[:, :column_count] * is_known[:, None]


def similarity_table(profiles: Profiles, similarity: Csr) -> pa.Table:
    """Make the table of S, the cosines between profiles, for a later run to reuse in a warm start.

    Each profile has a row, with its number of users or items and a *fingerprint*: a hash of its features
    before encoding, by which the later run finds the profile.
    """
    # A profile may have several fingerprints, of which one is enough.
    _, first_fingerprints = np.unique(profiles.index.profiles, return_index=True)
    neighbours, cosines = csr_lists(similarity)
    return pa.table(
        {
            FINGERPRINT: profiles.index.fingerprints.take(first_fingerprints),
            "members": profiles.members,
            "neighbours": neighbours,
            "cosines": cosines,
        }
    )


def similarity_settings(side: str) -> list[str]:
    """List the settings whose change makes the stored cosines stale. `side` is "user" or "item"."""
    return [*feature_keys(f"{side}s"), f"fire.{side}_side.threshold", f"fire.{side}_side.neighbours"]


def earlier_cosines(
    previous: PreviousRun | None, side: str, profiles: Profiles
) -> tuple[EarlierCosines | None, float]:
    """Return the previous run's S for the side "user" or "item", and its *drift*.

    The drift is the share of members that have come or gone since all cosines were last computed. If S cannot
    be reused, the result is None and a drift of 0.

    S has the cosines between profiles, and a profile's *members* are the users or items that have it. A
    *fingerprint* is a hash of a profile's features, which is the same in every run.
    """
    if previous is None:
        return None, 0
    # This is also None if a setting that the cosines depend on has changed.
    table = previous.table(f"model/{side}_similarity", similarity_settings(side))
    if table is None:
        return None, 0

    # For each row of the table, the profile that has its features in this fit, or −1.
    current_profiles = profiles.index.find(table[FINGERPRINT])
    still_exists = current_profiles >= 0
    stored_members = table["members"].to_numpy()
    earlier_members = np.bincount(current_profiles[still_exists], stored_members[still_exists], len(profiles))
    changed_members = np.abs(profiles.members - earlier_members).sum() + stored_members[~still_exists].sum()
    drift = previous.run.manifest["drift"][side] + changed_members / profiles.members.sum()
    # Two stored profiles that are one in this fit would give it two rows of S.
    have_profiles_merged = np.bincount(current_profiles[still_exists]).max(initial=0) > 1
    if drift > _MAX_DRIFT or have_profiles_merged:
        return None, 0

    cosines = _renumbered_cosines(table, current_profiles, len(profiles))
    return EarlierCosines(cosines, is_new=earlier_members == 0), float(drift)


def _renumbered_cosines(table: pa.Table, current_profiles: np.ndarray, profile_count: int) -> Csr:
    """Read S, an earlier run's cosines between profiles, from its `similarity_table`.

    Stored profile r becomes this fit's profile `current_profiles[r]`, in rows and in columns, and −1 drops
    it.
    """
    stored_rows, stored_columns = flatten(table["neighbours"])
    _, cosines = flatten(table["cosines"])
    rows = current_profiles[stored_rows]
    columns = current_profiles[stored_columns.to_numpy()]
    both_exist = (rows >= 0) & (columns >= 0)
    shape = (profile_count, profile_count)
    return sparse.from_entries(rows[both_exist], columns[both_exist], cosines.to_numpy()[both_exist], shape)
