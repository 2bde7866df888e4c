"""What a run leaves in `model/` for a later period, and how that is fitted to later items and profiles."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fire_spark.kernels.similarity import Known
from recs_core.columns import FINGERPRINT, ITEM
from recs_core.config.sources import feature_keys
from recs_core.numerics import sparse
from recs_core.numerics.arrow import as_lists, as_matrix, csr_lists, flatten, indices_of
from recs_core.numerics.profiles import Profiles
from recs_core.numerics.sparse import Csr
from recs_core.runs.warm_start import PreviousRun

PASSES_SAVED = 2
# Kept cosines age: words' weights shift, and a row that loses a neighbour does not get the next best.
_MOST_DRIFT = 0.2


class Reuse(NamedTuple):
    """The cosines that a warm start keeps, if any."""

    known: Known | None = None
    drift: float = 0  # The share of members that came or went since all cosines were last computed.


def basis_table(ids: pa.Array, basis: np.ndarray) -> pa.Table:
    return pa.table({ITEM: ids, "vector": as_lists(basis)})


def earlier_basis(previous: PreviousRun | None, ids: pa.Array, rank: int) -> np.ndarray | None:
    """Return the earlier V with zeros for the new items, unless it is too narrow or knows too few of them."""
    if previous is None or previous.run.manifest["settings"]["fire"]["rank"] < rank:
        return None
    # The basis depends on no setting: any basis is a fair first guess, which the passes then fit to the new W.
    if (table := previous.table("model/basis")) is None:
        return None
    rows = indices_of(ids.cast(pa.string()), table[ITEM].combine_chunks().cast(pa.string()))
    if np.mean(rows >= 0) < 0.5:
        return None
    return as_matrix(table["vector"].take(rows.clip(0)))[:, : min(rank, len(ids))] * (rows >= 0)[:, None]


def similarity_table(profiles: Profiles, similar: Csr) -> pa.Table:
    first = np.unique(profiles.index.profiles, return_index=True)[1]
    columns = [profiles.index.fingerprints.take(first), profiles.members, *csr_lists(similar)]
    return pa.table(columns, [FINGERPRINT, "members", "neighbours", "cosines"])


def similarity_settings(side: str) -> list[str]:
    """List the settings that make the stored cosines of "user" or "item" stale when they change."""
    return [*feature_keys(f"{side}s"), f"fire.{side}_side.threshold", f"fire.{side}_side.neighbours"]


def earlier_similarities(previous: PreviousRun | None, side: str, profiles: Profiles) -> Reuse:
    if (
        previous is None
        or (table := previous.table(f"model/{side}_similarity", similarity_settings(side))) is None
    ):
        return Reuse()
    count = len(profiles)
    now = profiles.index.find(table[FINGERPRINT])
    stayed = np.bincount(now[now >= 0], table["members"].to_numpy()[now >= 0], count)
    moved = np.abs(profiles.members - stayed).sum() + table["members"].to_numpy()[now < 0].sum()
    drift = previous.run.manifest["drift"][side] + moved / profiles.members.sum()
    if drift > _MOST_DRIFT or np.bincount(now[now >= 0]).max(initial=0) > 1:
        return Reuse()
    owners, neighbours = flatten(table["neighbours"])
    rows, columns = now[owners], now[neighbours.to_numpy()]
    kept, cosines = (rows >= 0) & (columns >= 0), flatten(table["cosines"])[1].to_numpy()
    edges = sparse.from_entries(rows[kept], columns[kept], cosines[kept], (count, count))
    return Reuse(Known(edges, stayed == 0), float(drift))
