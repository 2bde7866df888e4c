"""The sampled users' candidates as of the split, each marked with what the user then made of it."""

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.holding_out import Labels
from recs_core.numerics.matrix import keep_entries
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.ranker.kernels.candidates import entries_in
from recs_core.ranker.kernels.learning import Examples, concatenate_examples, ideal_dcg
from recs_core.ranker.kernels.signals import FeatureTables
from recs_core.ranker.shortlisting import shortlists
from recs_core.scorer import Scorer


def gains_of(users: Users, choices: Labels) -> Csr:
    """Keep the choices that were not barred, and scale their weights so that an ideal list has a DCG of 1."""
    gains = keep_entries(choices.weights, entries_in(users.excluded, choices.weights) < 0)
    return gains.with_values(gains.values / ideal_dcg(gains)[gains.rows])


def examples_of(
    model: Scorer, feature_tables: FeatureTables, constraints: Constraints, users: Users, choices: Labels
) -> Examples | None:
    gains, parts = gains_of(users, choices), []
    for shortlist in shortlists(
        model, feature_tables, users, constraints.for_rows(users.excluded, users.markets)
    ):
        pairs, chosen = shortlist.pairs, _rows_of(gains, shortlist.rows)
        marked = pairs.with_values(np.append(chosen.values, 0)[entries_in(chosen, pairs)])
        has_hit = marked.row_sums() > 0
        parts.append(
            Examples(
                names=list(shortlist.signals),
                signals=np.stack(list(shortlist.signals.values()))[:, has_hit[pairs.rows]],
                gains=_rows_of(marked, np.flatnonzero(has_hit)),
                hashes=choices.hashes[shortlist.rows[has_hit]],
                users=int(chosen.filled.sum()),
                choices=len(chosen.values),
            )
        )
    return concatenate_examples(parts) if parts else None


def _rows_of(matrix: Csr, rows: np.ndarray) -> Csr:
    """Take rows that may hold the item −1, which SciPy does not allow."""
    indptr, entries = sparse.entries_of(matrix.indptr, rows)
    return sparse.csr(indptr, matrix.indices[entries], matrix.values[entries], matrix.width)
