"""The trials of tuning: Optuna suggests changes to the settings, and each set of changes is measured."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from pyspark.sql import functions as F

from recs_core.columns import USER
from recs_core.config.periods import DAY
from recs_core.config.settings import Settings
from recs_core.console import StepTimer, log
from recs_core.model import Model
from recs_core.pipeline.fitted import FittedModel
from recs_core.spark.runtimes import to_arrow
from recs_eval.evaluator import Evaluator
from recs_eval.search_spaces import Range, SearchSpace, SearchSpaces, search_spaces

_TRIALS_PER_FIT = 6
_ONE_SIDED_Z = 1.645  # 95% of a normal distribution lies below so many standard deviations over its mean.


@dataclass(frozen=True)
class Trial:
    """Some changes to the settings, and the NDCG that they give each user."""

    changes: dict[str, Any]  # By the settings' dotted keys.
    search_ndcgs: np.ndarray  # Of the half of the users that guides the search.
    check_ndcgs: np.ndarray  # Of the other half, which is used only to test the best trial.

    @property
    def ndcg(self) -> float:
        """The value that tuning maximises: the mean NDCG of the half of the users that guides the search."""
        return float(self.search_ndcgs.mean())


def run_trials(
    model_class: type[Model], evaluators: list[Evaluator], settings: Settings, timer: StepTimer
) -> Iterator[Trial]:
    """Yield `evaluation.trials` trials, of which the first has the given settings unchanged.

    There is an evaluator, and so a fit, for each validation period. If the fixed blend is searched, those
    fits serve several trials, which differ only in the blend.
    """
    with timer.step("first fit"):
        fits = [evaluator.fit(model_class, settings) for evaluator in evaluators]
    # `spaces.needs_fit` has the settings that need a new fit, and `spaces.blend` those that do not.
    spaces = _spaces_to_search(model_class.name, fits, settings)
    # A tuned blend must be served without the ranker, and a ranker that lost its validation only costs time.
    ranker_changes = {"ranker.enabled": False} if _turns_ranker_off(fits, spaces, settings) else {}
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=settings.seed))

    changes_in_fits: dict[str, Any] = {}  # What the current fits were made with, apart from the blend.
    for number in range(settings.evaluation.trials):
        is_first = number == 0
        needs_fit = not is_first and (not spaces.blend or number % _TRIALS_PER_FIT == 0)
        if is_first:
            suggestion = study.ask({})
            changes = {}
        else:
            space = spaces.needs_fit | spaces.blend if needs_fit else spaces.blend
            suggestion = study.ask(_distributions(space))
            changes = changes_in_fits | _rounded(suggestion.params) | ranker_changes
        trial_settings = settings.changed(changes)

        with timer.step("trial") as step:
            if needs_fit:
                for fitted in fits:
                    fitted.backend.release()
                fits = [evaluator.fit(model_class, trial_settings) for evaluator in evaluators]
                changes_in_fits = {key: value for key, value in changes.items() if key in spaces.needs_fit}
            ndcgs = _ndcg_by_user(fits, evaluators, trial_settings)
            # The users are in hash order. Half guide the search, and the others later check the best trial.
            trial = Trial(changes, search_ndcgs=ndcgs[0::2], check_ndcgs=ndcgs[1::2])
            study.tell(suggestion, trial.ndcg)
            step.summary = f"{number + 1}: {trial.ndcg:.4f}, best {study.best_value:.4f}"
        yield trial


def is_beyond_noise(gains: np.ndarray) -> bool:
    """Say whether users' gains in NDCG have a mean above zero, by a paired, one-sided test at 95%."""
    if len(gains) < 2:
        return False
    return bool(gains.mean() > _ONE_SIDED_Z * gains.std(ddof=1) / np.sqrt(len(gains)))


def _spaces_to_search(model_name: str, fits: list[FittedModel], settings: Settings) -> SearchSpaces:
    """Return the settings that tuning varies, given the fits with the unchanged settings.

    If those use a ranker, the fixed blend's weights have no effect and are left out. `ranker.horizon_days`,
    the days that the ranker learns to foresee, is searched instead.
    """
    spaces = search_spaces(model_name, settings)
    if not any(fitted.ranker for fitted in fits):
        return spaces
    log.info("The ranker learns the blend, so the search is over what it cannot learn.")
    needs_fit = dict(spaces.needs_fit)
    if settings.events.time:
        period = fits[-1].period
        horizon_days = settings.ranker.horizon_days or (period.end - period.start) / DAY
        needs_fit["ranker.horizon_days"] = Range(horizon_days / 4, 2 * horizon_days)
    return SearchSpaces(needs_fit, blend={})


def _turns_ranker_off(fits: list[FittedModel], spaces: SearchSpaces, settings: Settings) -> bool:
    """Say whether every trial but the first sets `ranker.enabled = false`, given the first fits.

    A blend that is tuned without the ranker must be served without it too. And a ranker that has lost its
    validation would only cost each trial a second fit.
    """
    if not settings.ranker.enabled or any(fitted.ranker for fitted in fits):
        return False
    # A report counts users only if training got as far as validation.
    lost_validation = any(fitted.ranker_report and fitted.ranker_report["users"] for fitted in fits)
    return bool(spaces.blend) or lost_validation  # `spaces.blend` has the blend's settings that are searched.


def _distributions(space: SearchSpace) -> dict[str, BaseDistribution]:
    """Translate each setting's range or list of values into Optuna's distribution, by the setting's key."""
    distributions: dict[str, BaseDistribution] = {}
    for key, values in space.items():
        if isinstance(values, Range):
            distributions[key] = FloatDistribution(values.low, values.high, log=values.log)
        else:
            distributions[key] = CategoricalDistribution(values)
    return distributions


def _ndcg_by_user(fits: list[FittedModel], evaluators: list[Evaluator], settings: Settings) -> np.ndarray:
    """Return each user's mean NDCG over the periods, with the blend of `settings`.

    The users are in the order of a hash of their ids, which is the same for every trial. Each period has a
    fit and an evaluator, at the same position of the two lists.
    """
    by_period = []
    for fitted, evaluator in zip(fits, evaluators, strict=True):
        ndcgs = evaluator.ndcg_by_user(fitted.with_blend(settings, evaluator.training))
        by_hash = ndcgs.select(F.xxhash64(USER).alias(USER), "ndcg")
        by_period.append(to_arrow(by_hash).to_pandas())
    return pd.concat(by_period).groupby(USER)["ndcg"].mean().to_numpy()


def _rounded(values: dict[str, Any]) -> dict[str, Any]:
    """Round each float to three significant digits, so that best.toml is easy to read."""
    return {
        key: float(f"{value:.3g}") if isinstance(value, float) else value for key, value in values.items()
    }
