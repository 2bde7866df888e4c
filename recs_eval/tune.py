"""The tuning job: search on validation periods, and write the best config."""

from collections.abc import Sequence
from typing import Any

import tomli_w
from pyspark.sql import SparkSession

from recs_core.app.cli import run_job
from recs_core.config.periods import Period, period_at
from recs_core.config.section import NO_SECRETS
from recs_core.config.settings import Settings
from recs_core.console import StepTimer, log
from recs_core.errors import InputError
from recs_core.runs.run_store import open_runs
from recs_core.spark.backend import Backend
from recs_core.spark.session import reading_options
from recs_core.storage.read_leases import holding_input
from recs_eval.comparison import MAIN_MODELS
from recs_eval.evaluator import check_models, evaluator_of
from recs_eval.search import Trial, is_beyond_noise, trials
from recs_eval.splits import validation_splits
from recs_models.registry import MODELS

_SAMPLED_USERS = 10_000  # Per validation period.


def tune(spark: SparkSession, settings: Settings, period: Period | None) -> Settings:
    if (model := next((name for name in settings.evaluation.models if name in MAIN_MODELS), None)) is None:
        raise InputError(
            f"Put {' or '.join(map(repr, MAIN_MODELS))} in evaluation.models: the first of them is tuned."
        )
    check_models([model], settings)
    steps = StepTimer(spark)
    with open_runs(spark, settings.output, "tune") as runs, holding_input(spark, settings):
        done, last = _search(model, settings, period, steps)
        changes = _winning_changes(done)
        best = settings.changed(changes)
        with runs.publishing(last) as draft:
            tree = best.model_dump(exclude_none=True, context=NO_SECRETS)
            (draft.folder / "best.toml").write_text(tomli_w.dumps(tree))
            (draft.folder / "trials.json").replace_json(
                [{"ndcg": t.value, "changes": t.changes} for t in done]
            )
            draft.manifest.update(
                model=model, changes=changes, seconds=steps.seconds, settings=settings.as_json()
            )
        runs.expire(spare=draft)
    log.info(f"The config is {draft.folder / 'best.toml'}")
    return best


def _search(
    model: str, settings: Settings, period: Period | None, steps: StepTimer
) -> tuple[list[Trial], Period]:
    """Return the trials, and the last period that they were validated on."""
    with reading_options(steps.spark, settings.period.timezone), Backend(steps.spark) as backend:
        splits = validation_splits(backend, settings, period, steps)
        evaluators = [evaluator_of(split, settings, _SAMPLED_USERS) for split in splits]
        tested_on = ", ".join(evaluator.tested_on for evaluator in evaluators)
        log.info(f"Tuning {model} by NDCG@{settings.evaluation.headline_k} on {tested_on}")
        done = list(trials(MODELS[model], evaluators, settings, steps))
    trained = evaluators[-1].data.period
    return done, period_at(trained.end, settings.period) if settings.events.time else trained


def _winning_changes(done: list[Trial]) -> dict[str, Any]:
    winner = max(done, key=lambda trial: trial.value)
    gains = winner.check - done[0].check
    changes = winner.changes if is_beyond_noise(gains) else {}
    gain, users = gains.sum() / max(len(gains), 1), f"{len(gains):,} users that the search did not see"
    log.info(f"\nThe best trial gains {gain:+.4f} on {users}.")
    unbeaten = "That is within noise: no trial beats your settings, so the given settings stay."
    log.info("That is beyond noise:" if changes else unbeaten)
    for key, value in changes.items():
        log.info(f"  {key} = {value}")
    return changes


def main(arguments: Sequence[str] | None = None) -> None:
    description = (
        "Search for better settings of the first of our models in evaluation.models, and write best.toml. "
        "The period is the last one validated on, and no later event is used."
    )
    run_job("recs-tune", description, tune, arguments)
