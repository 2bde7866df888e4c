"""The tuning job: search for better settings on validation periods, and publish the best config."""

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
from recs_core.storage.read_leases import leasing_input
from recs_eval.comparison import MAIN_MODELS
from recs_eval.evaluator import check_models, evaluator_of
from recs_eval.search import Trial, is_beyond_noise, run_trials
from recs_eval.splits import validation_splits
from recs_models.registry import MODELS

_MAX_USERS_PER_PERIOD = 10_000


def tune(spark: SparkSession, settings: Settings, period: Period | None) -> Settings:
    """Publish and return the best settings that the search finds. `period` is the last validated on."""
    model_name = _model_to_tune(settings)
    check_models([model_name], settings)
    timer = StepTimer(spark)
    # The lease on the input keeps other jobs from deleting the history's files while they are read.
    with open_runs(spark, settings.output, "tune") as runs, leasing_input(spark, settings):
        trials, last_validated = _search(model_name, settings, period, timer)
        # Empty unless the best trial beats the given settings beyond noise.
        changes = _winning_changes(trials)
        best_settings = settings.changed(changes)

        with runs.publishing(last_validated, replaced=runs.latest() if period is None else None) as draft:
            best_config = best_settings.model_dump(exclude_none=True, context=NO_SECRETS)
            trial_records = [{"ndcg": trial.ndcg, "changes": trial.changes} for trial in trials]
            (draft.folder / "best.toml").write_text(tomli_w.dumps(best_config))
            (draft.folder / "trials.json").replace_json(trial_records)
            draft.manifest.update(
                model=model_name, changes=changes, seconds=timer.seconds, settings=settings.as_json()
            )
        runs.expire(spare=draft)  # Deletes older tuning runs, but never this one.
    log.info(f"The config is {draft.folder / 'best.toml'}")
    return best_settings


def _model_to_tune(settings: Settings) -> str:
    """Return the first name in `evaluation.models` that is no baseline."""
    for name in settings.evaluation.models:
        if name in MAIN_MODELS:
            return name
    raise InputError(
        f"Put {' or '.join(map(repr, MAIN_MODELS))} in evaluation.models: the first of them is tuned."
    )


def _search(
    model_name: str, settings: Settings, period: Period | None, timer: StepTimer
) -> tuple[list[Trial], Period]:
    """Run tuning's trials, and return them with the last period that they were validated on.

    A trial is a set of changes to the settings, with the NDCG that it gives a sample of the test users.
    """
    with reading_options(timer.spark, settings.period.timezone), Backend(timer.spark) as backend:
        splits = validation_splits(backend, settings, period, timer)
        evaluators = [evaluator_of(split, settings, _MAX_USERS_PER_PERIOD) for split in splits]
        tested_on = ", ".join(evaluator.tested_on for evaluator in evaluators)
        log.info(f"Tuning {model_name} by NDCG@{settings.evaluation.headline_k} on {tested_on}")
        trials = list(run_trials(MODELS[model_name], evaluators, settings, timer))
    last_trained = evaluators[-1].training.period
    if not settings.events.time:  # The whole log is one period.
        return trials, last_trained
    return trials, period_at(last_trained.end, settings.period)  # The period after the last one trained on.


def _winning_changes(trials: list[Trial]) -> dict[str, Any]:
    """Return the best trial's changes to the settings, or {} if its gain is within noise.

    The first trial has the given settings. The best is picked on one half of the users, and must also beat
    the first on the other half, whose NDCGs are `check_ndcgs`.
    """
    unchanged = trials[0]
    best = max(trials, key=lambda trial: trial.ndcg)
    gains = best.check_ndcgs - unchanged.check_ndcgs
    mean_gain = gains.sum() / max(len(gains), 1)
    log.info(f"\nThe best trial gains {mean_gain:+.4f} on {len(gains):,} users that the search did not see.")
    if not is_beyond_noise(gains):
        log.info("That is within noise: no trial beats your settings, so the given settings stay.")
        return {}
    log.info("That is beyond noise:")
    for key, value in best.changes.items():
        log.info(f"  {key} = {value}")
    return best.changes


def main(arguments: Sequence[str] | None = None) -> None:
    description = (
        "Search for better settings of the first of our models in evaluation.models, and write best.toml. "
        "The period is the last one validated on, and no later event is used."
    )
    run_job("recs-tune", description, tune, arguments)
