"""The sampled users' candidates as of the split, each marked with what the user then made of it."""

import numpy as np

from recs_core.kernels import Constraints, Csr, Users, sparse
from recs_core.kernels.matrix import only
from recs_core.model import Scorer
from recs_core.ranker.kernels.candidates import entries_in
from recs_core.ranker.kernels.holding_out import Choices
from recs_core.ranker.kernels.learning import Examples, ideal, joined
from recs_core.ranker.kernels.signals import Evidence
from recs_core.ranker.shortlisting import shortlists


def gains_of(users: Users, choices: Choices) -> Csr:
    """Keep the choices that were not barred, and scale their weights so that an ideal list has a DCG of 1."""
    gains = only(choices.weights, entries_in(users.barred, choices.weights) < 0)
    return gains.with_values(gains.values / ideal(gains)[gains.rows])


def examples_of(
    model: Scorer, evidence: Evidence, constraints: Constraints, users: Users, choices: Choices
) -> Examples | None:
    gains, parts = gains_of(users, choices), []
    for shortlist in shortlists(model, evidence, users, constraints.for_rows(users.barred, users.tags)):
        pairs, chosen = shortlist.pairs, _rows_of(gains, shortlist.rows)
        marked = pairs.with_values(np.append(chosen.values, 0)[entries_in(chosen, pairs)])
        has_hit = marked.row_sums() > 0
        parts.append(
            Examples(
                names=list(shortlist.signals),
                signals=np.stack(list(shortlist.signals.values()))[:, has_hit[pairs.rows]],
                gains=_rows_of(marked, np.flatnonzero(has_hit)),
                draws=choices.draws[shortlist.rows[has_hit]],
                users=int(chosen.filled.sum()),
                choices=len(chosen.values),
            )
        )
    return joined(parts) if parts else None


def _rows_of(matrix: Csr, rows: np.ndarray) -> Csr:
    """Take rows that may hold the item −1, which SciPy does not allow."""
    indptr, entries = sparse.entries_of(matrix.indptr, rows)
    return sparse.csr(indptr, matrix.indices[entries], matrix.values[entries], matrix.width)
