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
    """Update the vectors and weights of one side's shared features.

    Nothing is done if their last update gained a smaller share of the loss than `min_gain`.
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
    """Return the shared factors after the best proposed move, and the share of the loss that it gains."""
    objective = machine.objective
    current = machine.factors.shared
    item_towers, item_gram = machine.item_towers_and_gram()
    derivatives = _sum_derivatives(machine, side, item_towers, item_gram)
    delegates = machine.delegate_rows_of(current)
    other_side_gram = machine.user_totals.query_gram if side == "items" else item_gram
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
        codes = shared[:, : delegates.shape[1]]  # Empty for real-valued factors, like their delegates.
        agreement = np.sum(codes * delegates, dtype=float)
        return penalty_term(shared, objective) + balance_term(agreement, objective)

    losses = _candidate_losses(machine, candidates, side)
    objectives = losses + [regularization(shared) for shared in candidates]
    gain = objectives[0] - objectives.min()
    current_loss = abs(losses[0])
    relative_gain = gain / current_loss if current_loss > 0 else gain
    return candidates[objectives.argmin()], relative_gain


def _without_duplicates(arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Keep each distinct array once, in the order of first occurrence."""
    return list({array.tobytes(): array for array in arrays}.values())


def _sum_derivatives(
    machine: FactorizationMachine, side: Side, item_towers: np.ndarray, item_gram: np.ndarray
) -> np.ndarray:
    """Sum `shared_derivatives` for one side's features over all blocks, as features × 2 × (bits + 1)."""
    objective = machine.objective
    summary = machine.summary
    shared = machine.factors.shared
    broadcast = machine.users.broadcast(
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
        query_gram = all_pairs_gram(query_towers[entries.has_entries], objective)
        features = _zero_other_rows(item_features, is_trained_item)
        return shared_derivatives(
            entries.transposed(), features, item_towers, query_towers, query_gram, shared, objective
        )

    by_block = machine.users.map(for_item_features if side == "items" else for_query_features)
    feature_count, factor_size = shared.shape
    return by_block.sum((feature_count, 2, factor_size), shared.itemsize)


def _zero_other_rows(features: Csr, has_entries: np.ndarray) -> Csr:
    """Set x to zero in the rows without entries, since the loss does not cover those queries or items."""
    return features.scaled(has_entries, np.ones(features.width))


def _candidate_losses(machine: FactorizationMachine, candidates: list[np.ndarray], side: Side) -> np.ndarray:
    """Return the loss with each candidate as the shared factors. Only one side's features differ among them.

    Real-valued candidates must be the current factors, and then one for each of `STEP_SIZES` along a line.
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
    """Measure the loss with each candidate in the queries' towers, and the items' towers as they are."""
    objective = machine.objective
    broadcast = machine.users.broadcast((candidates, *machine.item_towers_and_gram()))

    def block_losses(block: UserBlock) -> np.ndarray:
        candidates, item_towers, item_gram = broadcast.value
        entries = block.queries.entries
        losses = []
        for shared in candidates:
            query_towers = block.query_towers(shared, objective)
            observed = observed_loss(entries, query_towers, item_towers, objective)
            all_pairs = all_pairs_loss(query_towers[entries.has_entries], item_gram, objective)
            losses.append(observed + all_pairs)
        return np.array(losses)

    return machine.users.map(block_losses).sum((len(candidates),))


def _losses_varying_items(machine: FactorizationMachine, candidates: list[np.ndarray]) -> np.ndarray:
    """Measure the loss with each candidate in the items' towers, and the queries' towers as they are."""
    objective = machine.objective
    summary = machine.summary
    broadcast = machine.users.broadcast((candidates, machine.factors, summary.item_features))

    def block_losses(block: UserBlock) -> np.ndarray:
        candidates, factors, item_features = broadcast.value
        query_towers = block.query_towers(factors.shared, objective)
        losses = []
        for shared in candidates:
            item_towers = factors._replace(shared=shared).item_towers(item_features, objective)
            losses.append(observed_loss(block.queries.entries, query_towers, item_towers, objective))
        return np.array(losses)

    observed = machine.users.map(block_losses).sum((len(candidates),))
    # The driver has the queries' Gram matrix, and so needs no blocks for the rest of the loss.
    all_pairs = []
    for shared in candidates:
        item_towers = machine.factors._replace(shared=shared).item_towers(summary.item_features, objective)
        trained_towers = item_towers[summary.is_trained_item]
        all_pairs.append(all_pairs_loss(trained_towers, machine.user_totals.query_gram, objective))
    return observed + all_pairs
