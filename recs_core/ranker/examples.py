"""The ranker's training examples: users' candidates as of the split, each with its gain from the labels."""

import numpy as np

from recs_core.numerics.arrow import take_or
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.holding_out import Labels
from recs_core.numerics.matrix import keep_entries
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.ranker.kernels.candidates import entries_in
from recs_core.ranker.kernels.learning import Examples, concatenate_examples
from recs_core.ranker.kernels.measures import ideal_dcg
from recs_core.ranker.kernels.pairs import take_rows
from recs_core.ranker.kernels.tables import FeatureTables
from recs_core.ranker.shortlisting import Shortlist, shortlists
from recs_core.scorer import Scorer


def gains_of(users: Users, labels: Labels) -> Csr:
    """Turn labels into *gains*, users × items: weights scaled so that a user's ideal list has a DCG of 1.

    A label on an item that is excluded for its user is dropped, since no list could have held the item.
    """
    is_excluded = entries_in(users.excluded, labels.weights) >= 0
    weights = keep_entries(labels.weights, ~is_excluded)
    return weights.with_values(weights.values / ideal_dcg(weights)[weights.rows])


def examples_of(
    model: Scorer, feature_tables: FeatureTables, constraints: Constraints, users: Users, labels: Labels
) -> Examples | None:
    """Make the ranker's training examples for a block of users: their candidates, with signals and gains.

    The users' rows are those of `labels`. Only users with a hit are kept, and an empty block gives None.
    """
    gains = gains_of(users, labels)
    constraints = constraints.for_rows(users.excluded, users.markets)
    parts = [
        _batch_examples(shortlist, take_rows(gains, shortlist.rows), labels.hashes[shortlist.rows])
        for shortlist in shortlists(model, feature_tables, users, constraints)
    ]
    return concatenate_examples(parts) if parts else None


def _batch_examples(shortlist: Shortlist, gains: Csr, user_hashes: np.ndarray) -> Examples:
    """Give each candidate its gain, or zero, and keep the users who have a *hit*: a candidate with a gain.

    `gains`, users × items, has the labels of the shortlist's users, and `user_hashes` later decide their
    folds in cross-validation. The two counts include the users without a hit, who count in the validation's
    means.
    """
    pairs = shortlist.pairs
    # `entries_in` finds each candidate's entry of `gains`, or −1, for which `take_or` gives 0.
    candidate_gains = pairs.with_values(take_or(gains.values, entries_in(gains, pairs), absent=0))
    has_hit = candidate_gains.row_sums() > 0
    signals = np.stack(list(shortlist.signals.values()))
    return Examples(
        names=list(shortlist.signals),
        signals=signals[:, has_hit[pairs.rows]],
        gains=take_rows(candidate_gains, np.flatnonzero(has_hit)),
        hashes=user_hashes[has_hit],
        splits=np.zeros(has_hit.sum(), int),
        user_count=int(gains.has_entries.sum()),
        label_count=len(gains.values),
    )
