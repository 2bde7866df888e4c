"""DFM's training from start to end: choose the settings, fit real-valued factors, and refine their signs."""

from typing import Any, NamedTuple

from dfm_spark.kernels.features import FeatureSpace
from dfm_spark.kernels.objective import Objective
from dfm_spark.training.machine import DataSummary, FactorizationMachine, UserBlock
from dfm_spark.training.schedule import fit_real_factors, rotation_for_signs, rounds_on_codes, take_signs
from dfm_spark.training.selection import Choice, build_objective, choose_settings
from dfm_spark.warm_start import WarmStart, read_warm_start
from recs_core.console import log
from recs_core.dataset.dataset import Dataset
from recs_core.runs.warm_start import PreviousRun
from recs_core.spark.blocks import Blocks

_REAL_ROUNDS = 6
_WARM_ROUNDS = 2  # Of each stage, after a warm start.
_MIN_GAIN = 3e-3  # The rounds on the codes stop once one gains less than this share of the loss.


class Trained(NamedTuple):
    """Both stages' results, and the manifest's record of the training."""

    real: FactorizationMachine
    codes: FactorizationMachine
    started_warm: bool
    report: dict[str, Any]


def train(
    data: Dataset,
    queries: Blocks[UserBlock],
    space: FeatureSpace,
    summary: DataSummary,
    previous: PreviousRun | None,
) -> Trained:
    """Choose the objective's coefficients, fit real-valued factors, and turn those into codes.

    Returns both models, and a report for the manifest. A `previous` run that is not stale gives the
    coefficients and the starting factors, so that fewer rounds are needed.
    """
    settings = data.settings.dfm
    with data.timer.step("choose settings") as step:
        warm = read_warm_start(
            previous,
            data.catalogue.ids,
            space,
            summary.is_trained_item,
            summary.is_trained_feature,
            summary.entry_count,
            data.backend.stack,
        )
        earlier_choice = warm.choice if warm else data.earlier_choices
        choice = Choice(**earlier_choice) if earlier_choice else choose_settings(queries, summary, settings)
        objective = build_objective(choice, settings, summary)
        shown = ("scale", "confidence", "penalty") if objective.ranking else ("scale", "penalty")
        step.summary = ", ".join(f"{name} {getattr(objective, name):.3g}" for name in shown)

    with data.timer.step("real-valued start") as step:
        rounds = _WARM_ROUNDS if warm else _REAL_ROUNDS
        earlier = warm.real if warm else None
        real = fit_real_factors(queries, summary, settings.bits, objective, rounds, choice.ridge, earlier)
        step.sizes(factors=settings.bits, rounds=rounds)

    codes, round_reports = _train_codes(data, real, objective, warm)
    codes.entries_by_item.messages.uncache()
    report = {
        "choice": choice._asdict(),
        # The log's size when the coefficients were chosen. Warm starts end once it is far from that.
        "chosen_on": warm.chosen_on if warm else summary.entry_count,
        "rounds": round_reports,
    }
    return Trained(real, codes, warm is not None, report)


def _train_codes(
    data: Dataset, real: FactorizationMachine, objective: Objective, warm: WarmStart | None
) -> tuple[FactorizationMachine, list[dict[str, Any]]]:
    """Take the real-valued factors' signs, and improve them. Returns the codes and each round's figures."""
    settings = data.settings.dfm
    max_rounds = min(settings.rounds, _WARM_ROUNDS) if warm else settings.rounds
    reports = []
    with data.timer.step("discrete rounds") as step:
        earlier = warm.codes if warm else None
        codes = take_signs(real, objective, rotation_for_signs(real, earlier), earlier)
        for improved, report in rounds_on_codes(codes, max_rounds, _MIN_GAIN):
            codes = improved
            reports.append(report._asdict())
            figures = (
                f"objective {report.objective:,.0f}, {report.flips:,} flips, imbalance {report.imbalance:.3f}"
            )
            log.log(data.timer.level, f"  round {len(reports)}: {figures}")
        step.sizes(bits=settings.bits, rounds=len(reports))
    return codes, reports
