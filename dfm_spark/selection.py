"""Choosing the scale, the confidence and the penalty on held-out training events.

Each task trains on the same sample of users, in memory. The confidence and a ranking's penalty are tried in
units that carry over from the sample to the whole log.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from dfm_spark.kernels.holdout import quality, sample_users, split
from dfm_spark.kernels.objective import Objective
from dfm_spark.kernels.queries import Queries
from dfm_spark.machine import FactorizationMachine, Layout, UserBlock
from dfm_spark.schedule import real_start, rounds_on_codes, survey, take_signs
from recs_core.config.dfm import DfmSettings
from recs_core.numerics.sparse import Csr
from recs_core.spark.blocks import Blocks
from recs_core.spark.local_blocks import LocalBlocks

_SAMPLE_ENTRIES, _FEWEST_ENTRIES = 120_000, 2000
_REAL_ROUNDS, _CODE_ROUNDS = 3, 2


class Choice(NamedTuple):
    """The settings that were chosen, in units that do not depend on the log's size."""

    scale: float
    confidence: float  # Times the typical W.
    penalty: float  # For ranking, per query.
    ridge: float = 1  # Of the real-valued start, against its usual one.


class Grid(NamedTuple):
    """The choices to try."""

    starts: list[Choice]  # A task for each. The first serves a log that is too small to choose on.
    scales: list[float]  # Then tried in turn while they help, and the penalties likewise.
    penalties: list[float]


def grid_of(dfm: DfmSettings) -> Grid:
    if dfm.objective == "rating":
        pairs = product((5.0, 1.5), (1, 2)) if dfm.penalty is None else [(dfm.penalty, 1)]
        return Grid([Choice(1 / 4, 0, *pair) for pair in pairs], [1 / 16, 1 / 64], [])
    first, *smaller = (share / dfm.bits for share in (0.8, 0.4, 0.2, 0.1))
    confidences = [6.0, 2.0, 18.0, 50.0] if dfm.confidence is None else [0.0]
    return Grid([Choice(first, confidence, 0) for confidence in confidences], smaller, [0.5])


def objective_of(choice: Choice, dfm: DfmSettings, layout: Layout) -> Objective:
    """Make the objective from the settings, and from the choice where they leave it open."""
    ranking = dfm.objective == "ranking"
    chosen = {
        "scale": choice.scale,
        "confidence": choice.confidence / layout.typical,
        "penalty": choice.penalty * (layout.queries if ranking else 1),
        "balance": 0.1 if ranking else 10,
    }
    numbers = {
        name: float(x if getattr(dfm, name) is None else getattr(dfm, name)) for name, x in chosen.items()
    }
    return Objective(ranking=ranking, binary=True, ridge=0.0, **numbers)


def choose(users: Blocks[UserBlock], layout: Layout, dfm: DfmSettings) -> Choice:
    grid = grid_of(dfm)
    is_open = len(grid.starts) > 1 or dfm.scale is None or dfm.penalty is None
    if not is_open or layout.entries < _FEWEST_ENTRIES:
        return grid.starts[0]
    share, tasks, seed = _SAMPLE_ENTRIES / layout.entries, len(grid.starts), layout.seed
    features = users.broadcast(layout.item_features)
    samples = users.shuffle(
        tasks, lambda block: enumerate([sample_users(block.queries, share, block.seed)] * tasks)
    )
    trials = samples.numbered().map(
        lambda task: _search(list(task[1]), features.value, grid.starts[task[0]], dfm, seed)
    )
    return max(trials.collect(), key=lambda trial: trial[0])[1]


def peak(scores: dict[float, float], best: float) -> float:
    """Find the top of the parabola through the best scale and those of half and twice its size."""
    if not (best / 2 in scores and best * 2 in scores):
        return best
    below, above = (scores[best] - scores[scale] for scale in (best / 2, best * 2))
    return best * 2 ** ((below - above) / (2 * (below + above)))


def _search(
    samples: list[Queries], features: Csr, best: Choice, dfm: DfmSettings, seed: int
) -> tuple[float, Choice]:
    queries, held, items = split(samples, seed)
    if not (len(held.values) and len(queries.entries.values)):
        return -np.inf, best
    users = LocalBlocks([UserBlock(seed, queries)])
    layout = survey(users, features.take(items), dfm.objective == "ranking", seed)
    real = real_start(users, layout, dfm.bits, objective_of(best, dfm, layout), _REAL_ROUNDS, best.ridge)

    def judge(machine: FactorizationMachine) -> float:
        towers = machine.users.collect()[0].towers(machine.factors.shared, machine.objective)
        return quality(held, queries, towers, machine.item_towers()[0], machine.objective)

    def judge_codes(choice: Choice) -> float:
        *_, (machine, _) = rounds_on_codes(
            take_signs(real, objective_of(choice, dfm, layout)), _CODE_ROUNDS, 0
        )
        return judge(machine)

    score, grid = judge_codes(best), grid_of(dfm)
    by_scale = {best.scale: score}
    for name, values in (("scale", grid.scales), ("penalty", grid.penalties)):
        for value in values if getattr(dfm, name) is None else []:
            tried = judge_codes(choice := best._replace(**{name: value}))
            by_scale.setdefault(choice.scale, tried)
            if tried <= score:
                break
            score, best = tried, choice
    if dfm.objective == "ranking" and not dfm.rerank:  # Re-ranking hides what a coarse scale loses.
        best = best._replace(scale=peak(by_scale, best.scale))
    return (score + judge(real) if dfm.rerank else score), best
