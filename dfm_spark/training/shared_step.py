"""The update of the features that many queries or items share: side features, contexts and session items.

It takes two passes over the blocks. The first sums each feature's derivatives, from which the driver proposes
a few candidates for the shared factors. The second measures the loss of each candidate, and the best is kept.
"""

from dataclasses import replace

import numpy as np

from dfm_spark.kernels.objective import (
    all_pairs_gram,
    all_pairs_loss,
    balance_term,
    observed_loss,
    penalty_term,
)
from dfm_spark.kernels.shared import STEP_SIZES, propose_shared_factors, shared_derivatives
from dfm_spark.training.machine import FactorizationMachine, Side, UserBlock
from recs_core.numerics.sparse import Csr


def update_shared(machine: FactorizationMachine, side: Side, min_gain: float) -> FactorizationMachine:
    """Update the factors of the queries' or the items' shared features, with all other factors fixed.

    Returns the `machine`, the model in training, with the new factors. Nothing is done if this side's last
    update gained a smaller share of the loss than `min_gain`.
    """
    summary = machine.summary
    is_movable = summary.is_item_feature if side == "items" else summary.is_query_feature
    has_converged = machine.shared_gains[side] < min_gain
    if has_converged or not is_movable.any():
        return machine
    shared, gain = _best_move(machine, side, is_movable)
    return replace(
        machine,
        factors=machine.factors._replace(shared=shared),
        shared_gains={**machine.shared_gains, side: gain},
    )


def _best_move(machine: FactorizationMachine, side: Side, is_movable: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the shared factors after the best proposed move, and the share of the loss that it gains.

    Shared features occur together, so they cannot be updated one by one. One pass over the blocks sums their
    derivatives, from which the driver proposes a few new versions of all the factors. A second pass measures
    each version. Only the features that `is_movable` marks, those of this `side`, change.
    """
    objective = machine.objective
    current = machine.factors.shared
    item_towers, item_gram = machine.item_towers_and_gram()
    derivatives = _sum_derivatives(machine, side, item_towers, item_gram)
    delegates = machine.delegate_rows_of(current)
    # The Gram matrix of the other side's towers, which estimates how a factor's coordinates interact.
    other_side_gram = machine.user_totals.query_gram if side == "items" else item_gram
    # A query's weights add to all items alike, so a model that ranks leaves them at zero.
    fit_weight = side == "items" or objective.fits_query_weights
    proposals = propose_shared_factors(
        current, derivatives, is_movable, other_side_gram, delegates, fit_weight, objective
    )

    candidates = [current, *proposals]  # With the current factors among them, the objective cannot rise.
    if objective.binary:
        candidates = _without_duplicates(candidates)
    if len(candidates) == 1:
        return current, 0

    def regularization(shared: np.ndarray) -> float:
        # The objective's terms besides the loss: the penalty on the factors, and the pull toward the
        # delegate.
        codes = shared[:, : delegates.shape[1]]  # Empty for real-valued factors, like their delegates.
        agreement = np.sum(codes * delegates, dtype=float)
        return penalty_term(shared, objective) + balance_term(agreement, objective)

    losses = _candidate_losses(machine, candidates, side)
    objectives = losses + [regularization(shared) for shared in candidates]
    gain = objectives[0] - objectives.min()  # Candidate 0 is the current factors.
    current_loss = abs(losses[0])
    relative_gain = gain / current_loss if current_loss > 0 else gain
    return candidates[objectives.argmin()], relative_gain


def _without_duplicates(arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Keep each distinct array once, in the order of first occurrence."""
    return list({array.tobytes(): array for array in arrays}.values())


def _sum_derivatives(
    machine: FactorizationMachine, side: Side, item_towers: np.ndarray, item_gram: np.ndarray
) -> np.ndarray:
    """Sum the loss's derivatives by the factors of one side's shared features, over all blocks.

    The result is features × 2 × (bits + 1): each feature's gradient, and the diagonal of its Hessian.
    `item_gram` is the Gram matrix of the items' towers, which gives the ranking loss of the pairs without an
    entry.
    """
    objective = machine.objective
    summary = machine.summary
    shared = machine.factors.shared
    broadcast = machine.user_blocks.broadcast(
        (shared, item_towers, item_gram, summary.item_features, summary.is_trained_item)
    )

    def for_query_features(block: UserBlock) -> np.ndarray:
        shared, item_towers, item_gram, _, _ = broadcast.value
        entries = block.queries.entries
        query_towers = block.query_towers(shared, objective)
        features = _zero_other_rows(block.queries.features, entries.has_entries)
        return shared_derivatives(entries, features, query_towers, item_towers, item_gram, shared, objective)

    def for_item_features(block: UserBlock) -> np.ndarray:
        shared, item_towers, _, item_features, is_trained_item = broadcast.value
        entries = block.queries.entries
        query_towers = block.query_towers(shared, objective)
        query_gram = all_pairs_gram(query_towers, objective, is_counted=entries.has_entries)
        features = _zero_other_rows(item_features, is_trained_item)
        return shared_derivatives(
            entries.transposed(), features, item_towers, query_towers, query_gram, shared, objective
        )

    by_block = machine.user_blocks.map(for_item_features if side == "items" else for_query_features)
    feature_count, factor_size = shared.shape
    return by_block.sum((feature_count, 2, factor_size), shared.itemsize)


def _zero_other_rows(features: Csr, has_entries: np.ndarray) -> Csr:
    """Set x to zero in the rows without entries, since the loss does not cover those queries or items.

    `features` is x as queries × shared features, or as items × shared features.
    """
    return features.scaled(has_entries, np.ones(features.width))


def _candidate_losses(machine: FactorizationMachine, candidates: list[np.ndarray], side: Side) -> np.ndarray:
    """Return the loss with each candidate as the shared factors. Only one side's features differ among them.

    Real-valued candidates must lie on a line: the current factors, and then each of the shares `STEP_SIZES`
    of one move. Along that line the ranking loss is a parabola in the share.
    """
    measure = _losses_varying_items if side == "items" else _losses_varying_queries
    loss_is_parabola = machine.objective.ranking and not machine.objective.binary
    if not loss_is_parabola:
        return measure(machine, candidates)
    # Three points fix the parabola, and so the other candidates need no measuring.
    step_sizes = [0, *STEP_SIZES]
    parabola = np.polyfit(step_sizes[:3], measure(machine, candidates[:3]), deg=2)
    return np.polyval(parabola, step_sizes)


def _losses_varying_queries(machine: FactorizationMachine, candidates: list[np.ndarray]) -> np.ndarray:
    """Measure the loss with each candidate in the queries' towers, and the items' towers as they are.

    A candidate is a version of all the shared features' factors. The result has one loss for each.
    """
    objective = machine.objective
    broadcast = machine.user_blocks.broadcast((candidates, *machine.item_towers_and_gram()))

    def block_losses(block: UserBlock) -> np.ndarray:
        candidates, item_towers, item_gram = broadcast.value
        entries = block.queries.entries
        losses = []
        for shared in candidates:
            query_towers = block.query_towers(shared, objective)
            # The loss is a term for each entry, plus for ranking Σ ŷ² over all pairs of a query and an item.
            observed = observed_loss(entries, query_towers, item_towers, objective)
            all_pairs = all_pairs_loss(query_towers[entries.has_entries], item_gram, objective)
            losses.append(observed + all_pairs)
        return np.array(losses)

    return machine.user_blocks.map(block_losses).sum((len(candidates),))


def _losses_varying_items(machine: FactorizationMachine, candidates: list[np.ndarray]) -> np.ndarray:
    """Measure the loss with each candidate in the items' towers, and the queries' towers as they are.

    A candidate is a version of all the shared features' factors. Its loss is a term for each entry,
    `observed`, plus for ranking Σ ŷ² over all pairs of a query and an item, `all_pairs`.
    """
    objective = machine.objective
    summary = machine.summary
    broadcast = machine.user_blocks.broadcast((candidates, machine.factors, summary.item_features))

    def block_losses(block: UserBlock) -> np.ndarray:
        candidates, factors, item_features = broadcast.value
        query_towers = block.query_towers(factors.shared, objective)
        losses = []
        for shared in candidates:
            item_towers = factors._replace(shared=shared).item_towers(item_features, objective)
            losses.append(observed_loss(block.queries.entries, query_towers, item_towers, objective))
        return np.array(losses)

    observed = machine.user_blocks.map(block_losses).sum((len(candidates),))
    # The driver has the queries' Gram matrix, and so needs no blocks for the rest of the loss.
    all_pairs = []
    for shared in candidates:
        item_towers = replace(machine, factors=machine.factors._replace(shared=shared)).item_towers()
        query_gram = machine.user_totals.query_gram
        all_pairs.append(all_pairs_loss(item_towers, query_gram, objective, summary.is_trained_item))
    return observed + all_pairs
