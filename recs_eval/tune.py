"""The tuning job: search on validation periods, and write the best config."""

from collections.abc import Sequence
from typing import Any

import tomli_w
from pyspark.sql import SparkSession

from recs_core.cli import run_job
from recs_core.console import Steps, log
from recs_core.errors import InputError
from recs_core.periods import Period, period_at
from recs_core.settings import Settings
from recs_core.spark.session import reading_options
from recs_core.stores.publishing import publisher
from recs_eval import contenders
from recs_eval.comparison import OURS
from recs_eval.exam import prepare
from recs_eval.folds import validation_folds
from recs_eval.search import Trial, changed, is_beyond_noise, trials

_SAMPLED_USERS = 10_000  # Per validation period.


def tune(spark: SparkSession, settings: Settings, period: Period | None) -> Settings:
    if (model := next((name for name in settings.evaluation.models if name in OURS), None)) is None:
        raise InputError("Put 'fire' or 'dfm' in evaluation.models: the first of them is tuned.")
    contenders.check([model], settings)
    steps = Steps(spark)
    with publisher(spark, settings.output, "tune") as runs:
        done, last = _search(model, settings, period, steps)
        changes = _winning_changes(done)
        best = changed(settings, changes)
        with runs.run(last) as draft:
            (draft.folder / "best.toml").write_text(tomli_w.dumps(best.model_dump(exclude_none=True)))
            (draft.folder / "trials.json").replace_json(
                [{"ndcg": t.value, "changes": t.changes} for t in done]
            )
            draft.manifest.update(
                model=model, changes=changes, seconds=steps.seconds, settings=settings.as_json()
            )
    log.info(f"The config is {draft.folder / 'best.toml'}")
    return best


def _search(
    model: str, settings: Settings, period: Period | None, steps: Steps
) -> tuple[list[Trial], Period]:
    """The trials, and the last period that they were validated on."""
    with reading_options(steps.spark, settings.period.timezone):
        folds = validation_folds(steps.spark, settings, period, steps)
        exams = [prepare(fold, settings, _SAMPLED_USERS) for fold in folds]
        tested_on = ", ".join(exam.tested_on for exam in exams)
        log.info(f"Tuning {model} by NDCG@{settings.evaluation.headline_k} on {tested_on}")
        done = list(trials(model, exams, settings, steps))
    for exam in exams:
        exam.release()
        exam.data.release()
    trained = exams[-1].data.period
    return done, period_at(trained.end, settings.period) if settings.events.time else trained


def _winning_changes(done: list[Trial]) -> dict[str, Any]:
    winner = max(done, key=lambda trial: trial.value)
    gains = winner.check - done[0].check
    changes = winner.changes if is_beyond_noise(gains) else {}
    gain, users = gains.sum() / max(len(gains), 1), f"{len(gains):,} users that the search did not see"
    log.info(f"\nThe best trial gains {gain:+.4f} on {users}.")
    log.info("That is beyond noise:" if changes else "That is within noise, so the given settings stay.")
    for key, value in changes.items():
        log.info(f"  {key} = {value}")
    return changes


def main(arguments: Sequence[str] | None = None) -> None:
    description = (
        "Search for better settings of the first of fire and dfm in evaluation.models, and write best.toml. "
        "The period is the last one validated on, and no later event is used."
    )
    run_job("recs-tune", description, tune, arguments)
