"""Users' candidates with their signals, made in the same way for training and for serving."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.arrow import take_or
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.matrix import keep_entries
from recs_core.numerics.own_items import OwnItems
from recs_core.numerics.ranges import bounded_ranges
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.ranker.kernels.candidates import extra_candidates, first_occurrences
from recs_core.ranker.kernels.signals import best_candidate_scores, compute_signals, visit_scores
from recs_core.ranker.kernels.tables import FeatureTables, Signals, UserActivity
from recs_core.scorer import Scorer

_MODEL_CANDIDATES = 60
_TYPICAL_EXTRA_CANDIDATES = 100  # About how many the ranker adds for a user, once repeats are removed.
# A batch of users makes some passes over the catalogue, so a larger catalogue gets larger batches.
_BATCH_PAIRS_PER_ITEM = 3
_MIN_BATCH_PAIRS = 1 << 16
_MAX_BATCH_PAIRS = 1 << 18
# Taking the ineligible items out of the graphs copies them, which only many users and a narrow filter repay.
_MIN_USERS_TO_NARROW = 3000
_MAX_SHARE_TO_NARROW = 0.5


class Shortlist(NamedTuple):
    """The items to score for a batch of users: their candidates, their cold items and any requested items."""

    rows: np.ndarray  # Each user's row among the users that `shortlists` was given.
    users: Users
    constraints: Constraints
    yardsticks: np.ndarray  # As in `Users.yardsticks`.
    pairs: Csr  # users × items, without repeats. A row begins with the model's candidates, in their order.

    # These three have a value for each entry of `pairs`.
    is_candidate: np.ndarray
    signals: Signals
    # The user's item that leads to the entry's item in the graphs of visits, or −1.
    preceding_items: np.ndarray

    # These two hold entries of `pairs`.
    cold_entries: np.ndarray  # users × positions: each user's best cold items, padded with −1.
    requested_entries: np.ndarray  # One for each requested pair of these users, in order.


def shortlists(
    model: Scorer,
    feature_tables: FeatureTables,
    users: Users,
    constraints: Constraints,
    requested: Csr | None = None,
) -> Iterator[Shortlist]:
    """Yield the shortlists of a few hundred users at a time.

    `requested`, users × items, has pairs that need signals whether or not they are candidates.
    """
    # `excluded` is users × items.
    item_count = users.excluded.width
    if requested is None:
        requested = sparse.empty(len(users), item_count)
        if len(users) >= _MIN_USERS_TO_NARROW and constraints.eligible.mean() <= _MAX_SHARE_TO_NARROW:
            feature_tables = feature_tables.leading_only_to(constraints.eligible)
    order = np.argsort(users.profiles, kind="stable")  # The users of one profile share work in the model.
    # An estimate of each user's pairs, which only sizes the batches of users.
    candidates_per_user = constraints.widened(_MODEL_CANDIDATES).width + _TYPICAL_EXTRA_CANDIDATES
    pair_counts = np.diff(requested.indptr)[order] + candidates_per_user
    # Each batch makes some passes over the catalogue, so a larger catalogue gets larger batches.
    batch_pairs = int(np.clip(_BATCH_PAIRS_PER_ITEM * item_count, _MIN_BATCH_PAIRS, _MAX_BATCH_PAIRS))
    for batch in bounded_ranges(pair_counts, batch_pairs, min_length=1):
        rows = order[batch]
        yield _shortlist(
            model, feature_tables, rows, users.take(rows), constraints.take(rows), requested.take(rows)
        )


def _shortlist(
    model: Scorer,
    feature_tables: FeatureTables,
    rows: np.ndarray,
    users: Users,
    constraints: Constraints,
    requested: Csr,
) -> Shortlist:
    """Gather some users' items from the model and the ranker, remove repeats, and compute the signals.

    `rows` has these users' rows in their block. `requested`, users × items, has pairs that a caller wants
    scored. Those and the cold items get signals, but are no candidates for the ranked list.
    """
    # Each user's own items and latest visits. Unknown users have none.
    activity = UserActivity.of(users.own_items or OwnItems.none(len(users)), requested.width)
    extra_items = extra_candidates(activity, feature_tables, constraints)
    # A row of `added` is the ranker's extra candidates, without their gaps of −1, and then the requested.
    added = sparse.prepend_columns(extra_items, requested)
    added = keep_entries(added, added.indices >= 0)
    model_constraints = constraints.widened(_MODEL_CANDIDATES)
    # `score_parts` has the separate terms of the model's score, such as FIRE's P1, or is empty.
    scored, score_parts = model.shortlists(users, model_constraints, added)

    # A row of `scored` is: the model's candidates | its cold items | extra candidates | requested items.
    cold_start = model_constraints.length
    extra_start = model_constraints.width
    requested_starts = extra_start + np.count_nonzero(extra_items >= 0, axis=1)
    entry_users = scored.rows
    positions = np.arange(len(entry_users)) - scored.indptr[entry_users]
    is_cold = (positions >= cold_start) & (positions < extra_start)
    is_requested = positions >= requested_starts[entry_users]
    is_candidate = ~is_cold & ~is_requested

    # An item that a row has several times keeps one entry, which is a candidate's if any is.
    first_entries = first_occurrences(scored, is_candidate)
    is_kept = first_entries == np.arange(len(first_entries))
    pairs = keep_entries(scored, is_kept)
    entry_in_pairs = take_or(np.cumsum(is_kept) - 1, first_entries, -1)  # For each entry of `scored`.

    # A signal is named `group.name`, and `model.parts` has the group of each term.
    model_scores = {f"{model.parts[name]}.{name}": values[is_kept] for name, values in score_parts.items()}
    if not model_scores:
        model_scores = {"model.score": pairs.values}
    scores_from_visits, preceding_items = visit_scores(pairs, activity, feature_tables)
    personal_scores = model_scores | scores_from_visits
    yardsticks = users.yardsticks
    if yardsticks is None:
        yardsticks = best_candidate_scores(personal_scores, pairs, is_candidate[is_kept])
    return Shortlist(
        rows=rows,
        users=users,
        constraints=constraints,
        yardsticks=yardsticks,
        pairs=pairs,
        is_candidate=is_candidate[is_kept],
        signals=compute_signals(pairs, personal_scores, yardsticks, activity.own_items, feature_tables),
        preceding_items=preceding_items,
        cold_entries=entry_in_pairs[is_cold].reshape(len(users), extra_start - cold_start),
        requested_entries=entry_in_pairs[is_requested],
    )
