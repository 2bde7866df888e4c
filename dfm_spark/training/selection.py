"""Choosing the scale, the confidence and the penalty, where the config leaves them unset.

Every task gets the same sample of users, holds out some of their entries, and trains on the rest in memory.
Each task starts from a different choice, and searches on from there. The best on the held-out entries wins.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from dfm_spark.kernels.holdout import held_out_quality, hold_out_entries, sample_users
from dfm_spark.kernels.objective import Objective
from dfm_spark.kernels.queries import Queries
from dfm_spark.training.machine import DataSummary, FactorizationMachine, UserBlock
from dfm_spark.training.schedule import fit_real_factors, rotation_for_signs, rounds_on_codes, take_signs
from dfm_spark.training.summary import summarize
from recs_core.config.dfm import DfmSettings
from recs_core.numerics.sparse import Csr
from recs_core.spark.blocks import Blocks
from recs_core.spark.local_blocks import LocalBlocks

_SAMPLE_ENTRIES = 120_000
_MIN_ENTRIES = 2000  # A smaller log is too small to choose on.
_REAL_ROUNDS = 3
_CODE_ROUNDS = 2


class Choice(NamedTuple):
    """Chosen settings, in units that carry over from a sample to the whole log. The manifest keeps them."""

    scale: float  # s
    confidence: float  # c times the typical W.
    penalty: float  # α for ratings, and α per query for ranking.
    ridge: float = 1  # The real-valued model's ridge, as a multiple of `noise_ridge`.


class _Grid(NamedTuple):
    """The choices to try."""

    starts: list[Choice]  # One for each task. The first is the default, for a log that is too small.
    scales: list[float]  # A task tries these in turn for as long as each is better,
    penalties: list[float]  # and then these.


class _Trial(NamedTuple):
    """A choice, and its quality on the held-out entries. Higher is better."""

    quality: float
    choice: Choice


def choose_settings(queries: Blocks[UserBlock], summary: DataSummary, settings: DfmSettings) -> Choice:
    """Choose the objective's scale, confidence and penalty if the config does not, and the ridge.

    Each Spark task gets the same sample of the users, and searches on from one of the grid's starting
    choices. The choice that does best on held-out entries wins. A small log gets the first start, which is
    the default.
    """
    grid = _grid(settings)
    has_alternatives = len(grid.starts) > 1 or settings.scale is None or settings.penalty is None
    if not has_alternatives or summary.entry_count < _MIN_ENTRIES:
        return grid.starts[0]

    sampled_share = _SAMPLE_ENTRIES / summary.entry_count
    task_count = len(grid.starts)
    seed = summary.seed
    item_features = queries.broadcast(summary.item_features)

    def sample_for_every_task(block: UserBlock) -> list[tuple[int, Queries]]:
        sample = sample_users(block.queries, sampled_share, block.seed)
        return [(task, sample) for task in range(task_count)]

    def search_in_task(numbered: tuple[int, Iterable[Queries]]) -> _Trial:
        task, samples = numbered
        return _search(list(samples), item_features.value, grid.starts[task], settings, seed)

    trials = queries.shuffle(task_count, sample_for_every_task).numbered().map(search_in_task).collect()
    return max(trials, key=lambda trial: trial.quality).choice


def has_full_sample(entry_count: int) -> bool:
    """Say whether a log is so large that a choice on more of it would be made on no larger a sample."""
    return entry_count >= _SAMPLE_ENTRIES


def build_objective(choice: Choice, settings: DfmSettings, summary: DataSummary) -> Objective:
    """Return the codes' objective. Each coefficient comes from the settings, or if unset from the choice.

    `scale` multiplies the product of two codes, and `confidence` is how much more a chosen item counts in the
    ranking loss. `penalty` shrinks the weights, and `balance` pulls codes toward their delegate.
    """
    ranking = settings.objective == "ranking"
    # A choice is made on a sample, so its numbers are relative: to an entry's typical value, and for ranking
    # to one query.
    chosen_confidence = choice.confidence / summary.typical_value
    chosen_penalty = choice.penalty * summary.query_count if ranking else choice.penalty
    default_balance = 0.1 if ranking else 10

    def setting_or(setting: float | None, otherwise: float) -> float:
        return float(otherwise if setting is None else setting)

    return Objective(
        ranking=ranking,
        binary=True,
        scale=setting_or(settings.scale, choice.scale),
        confidence=setting_or(settings.confidence, chosen_confidence),
        penalty=setting_or(settings.penalty, chosen_penalty),
        balance=setting_or(settings.balance, default_balance),
        ridge=0.0,  # Only real-valued factors have a ridge.
    )


def interpolate_scale(quality_by_scale: dict[float, float], best_scale: float) -> float:
    """Estimate the best `dfm.scale` between those that were tried, given each one's held-out quality.

    It is the top of the parabola in log(scale) through the best scale, its half and its double. If the half
    or the double was not tried, the best scale is returned as it is.
    """
    half = best_scale / 2
    double = best_scale * 2
    if half not in quality_by_scale or double not in quality_by_scale:
        return best_scale
    drop_at_half = quality_by_scale[best_scale] - quality_by_scale[half]
    drop_at_double = quality_by_scale[best_scale] - quality_by_scale[double]
    doublings = (drop_at_half - drop_at_double) / (2 * (drop_at_half + drop_at_double))
    return best_scale * 2**doublings


def _grid(settings: DfmSettings) -> _Grid:
    """List the objective's coefficients to try on held-out entries. Those in the config are not varied."""
    return _rating_grid(settings) if settings.objective == "rating" else _ranking_grid(settings)


def _rating_grid(settings: DfmSettings) -> _Grid:
    """List the coefficients to try for a model of ratings.

    Each Spark task takes one start, and then tries the smaller `scales`, which multiply the product of two
    codes. The starts differ in the penalty on the weights, and in a multiplier of the real-valued model's
    ridge. Ratings have no use for a confidence.
    """
    if settings.penalty is None:
        starts = [
            Choice(scale=1 / 4, confidence=0, penalty=penalty, ridge=ridge)
            for penalty in (5.0, 1.5)
            for ridge in (1, 2)
        ]
    else:
        starts = [Choice(scale=1 / 4, confidence=0, penalty=settings.penalty)]
    return _Grid(starts, scales=[1 / 16, 1 / 64], penalties=[])


def _ranking_grid(settings: DfmSettings) -> _Grid:
    """List the coefficients to try for a model that ranks.

    Each Spark task takes one start, and then tries the smaller scales and the `penalties` on the weights. The
    starts differ in the confidence, which is how much more a chosen item counts in the loss.
    """
    # The scale multiplies the product of two codes, which is `bits` if they are equal. So each numerator is
    # what two equal codes add to a score, whose target is 1.
    first_scale = 0.8 / settings.bits
    smaller_scales = [0.4 / settings.bits, 0.2 / settings.bits, 0.1 / settings.bits]
    # A confidence in the config overrides the choice's, so the 0 is only a placeholder.
    confidences = [6.0, 2.0, 18.0, 50.0] if settings.confidence is None else [0.0]
    starts = [Choice(first_scale, confidence, penalty=0) for confidence in confidences]
    return _Grid(starts, smaller_scales, penalties=[0.5])


def _search(
    samples: list[Queries], item_features: Csr, start: Choice, settings: DfmSettings, seed: int
) -> _Trial:
    """Find the best coefficients near `start`, and their quality on held-out entries. Higher is better.

    This runs in memory, in one Spark task. `samples` has each block's sampled queries. Real-valued factors
    are fitted once, with `start`, and codes are made from them for each scale and penalty that is tried.
    """
    split = hold_out_entries(samples, seed)
    if len(split.held_out.values) == 0 or len(split.training.entries.values) == 0:
        return _Trial(-np.inf, start)  # The sample is too small to judge by.
    queries = LocalBlocks([UserBlock(seed, split.training)])
    # The split numbers only the items that occur in the sample, which are `split.items`.
    summary = summarize(queries, item_features.take(split.items), settings.objective == "ranking", seed)
    objective = build_objective(start, settings, summary)
    real = fit_real_factors(queries, summary, settings.bits, objective, _REAL_ROUNDS, start.ridge)
    rotation = rotation_for_signs(real)

    def quality_of(machine: FactorizationMachine) -> float:
        [block] = machine.user_blocks.collect()
        query_towers = block.query_towers(machine.factors.shared, machine.objective)
        item_towers = machine.item_towers()
        return held_out_quality(split.held_out, split.training, query_towers, item_towers, machine.objective)

    def quality_of_codes(choice: Choice) -> float:
        codes = take_signs(real, build_objective(choice, settings, summary), rotation)
        for improved, _ in rounds_on_codes(codes, _CODE_ROUNDS, min_gain=0):
            codes = improved
        return quality_of(codes)

    best = _search_scale_and_penalty(start, quality_of_codes, settings)
    if settings.rerank:  # The real-valued model then orders the codes' best items, so both models count.
        return _Trial(best.quality + quality_of(real), best.choice)
    return best


def _search_scale_and_penalty(
    start: Choice, quality_of: Callable[[Choice], float], settings: DfmSettings
) -> _Trial:
    """From the `start`, try the grid's scales until one is no better, and then its penalties likewise.

    Both are coefficients of the objective, and one that the config sets is not varied. `quality_of` trains
    codes with a choice and measures them on held-out entries. Returns the best choice and its quality.
    """
    grid = _grid(settings)
    best = _Trial(quality_of(start), start)
    quality_by_scale = {start.scale: best.quality}

    if settings.scale is None:
        for scale in grid.scales:
            choice = best.choice._replace(scale=scale)
            quality_by_scale[scale] = quality_of(choice)
            if quality_by_scale[scale] <= best.quality:
                break
            best = _Trial(quality_by_scale[scale], choice)

    if settings.penalty is None:
        for penalty in grid.penalties:
            choice = best.choice._replace(penalty=penalty)
            quality = quality_of(choice)
            if quality <= best.quality:
                break
            best = _Trial(quality, choice)

    # Estimate a scale between those tried. That pays off only if the codes order the lists themselves, with
    # no re-ranking by the real-valued model.
    if settings.objective == "ranking" and not settings.rerank:
        scale = interpolate_scale(quality_by_scale, best.choice.scale)
        best = _Trial(best.quality, best.choice._replace(scale=scale))
    return best
