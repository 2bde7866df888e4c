"""Some users' candidates with their signals, made in the same way for learning and for serving."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.matrix import keep_entries
from recs_core.numerics.own_items import OwnItems
from recs_core.numerics.ranges import bounded_ranges
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.ranker.kernels.candidates import first_entries
from recs_core.ranker.kernels.signals import FeatureTables, Signals, UserActivity, more_candidates, signals_of
from recs_core.scorer import Scorer

_FROM_THE_MODEL, _FROM_ELSEWHERE = 60, 100  # Candidates. The second is about what is left without repeats.
_FEWEST_PAIRS, _MOST_PAIRS = 1 << 16, 1 << 18  # At one time. Each batch also makes passes over the catalogue.


class Shortlist(NamedTuple):
    """The distinct pairs of a few users: their candidates, and the other items that need a score."""

    rows: np.ndarray  # Which users these are.
    users: Users
    constraints: Constraints
    pairs: Csr  # The model's own candidates come first, in its order.
    is_candidate: np.ndarray
    signals: Signals
    followed: np.ndarray  # The user's item that leads to each, or −1.
    cold: np.ndarray  # The pairs of each user's best cold items, and then −1.
    asked: np.ndarray  # The pair of each entry that was asked for.


def shortlists(
    model: Scorer,
    feature_tables: FeatureTables,
    users: Users,
    constraints: Constraints,
    asked: Csr | None = None,
) -> Iterator[Shortlist]:
    """Yield a few hundred users at a time. Those of one profile stay together, since they share work."""
    asked = asked or sparse.empty(len(users), users.excluded.width)
    in_order = np.argsort(users.profiles, kind="stable")
    pairs = np.diff(asked.indptr)[in_order] + constraints.widened(_FROM_THE_MODEL).width + _FROM_ELSEWHERE
    for some in bounded_ranges(pairs, int(np.clip(3 * asked.width, _FEWEST_PAIRS, _MOST_PAIRS)), 1):
        rows = in_order[some]
        yield _shortlist(
            model, feature_tables, rows, users.take(rows), constraints.take(rows), asked.take(rows)
        )


def _shortlist(
    model: Scorer,
    feature_tables: FeatureTables,
    rows: np.ndarray,
    users: Users,
    constraints: Constraints,
    asked: Csr,
) -> Shortlist:
    activity = UserActivity.of(users.own_items or OwnItems.none(len(users)), asked.width)
    wide, more = constraints.widened(_FROM_THE_MODEL), more_candidates(activity, feature_tables, constraints)
    offered = sparse.prepend_columns(more, asked)
    scored, parts = model.shortlists(users, wide, keep_entries(offered, offered.indices >= 0))

    # A row holds the model's best items, its best cold items, the other candidates, and those asked for.
    length, width, owners = wide.length, wide.width, scored.rows
    places = np.arange(len(owners)) - scored.indptr[owners]
    is_asked = places >= width + np.count_nonzero(more >= 0, axis=1)[owners]
    is_cold = (places >= length) & (places < width)
    is_candidate = ~is_asked & ~is_cold
    firsts = first_entries(scored, is_candidate)
    kept = firsts == np.arange(len(firsts))
    pair_of = np.append(np.cumsum(kept) - 1, -1)[firsts]

    pairs = keep_entries(scored, kept)
    scores = {f"{model.parts[name]}.{name}": x[kept] for name, x in parts.items()} or {
        "model.score": pairs.values
    }
    signals, followed = signals_of(pairs, is_candidate[kept], scores, activity, feature_tables)
    cold = pair_of[is_cold].reshape(len(users), width - length)
    return Shortlist(
        rows, users, constraints, pairs, is_candidate[kept], signals, followed, cold, pair_of[is_asked]
    )
