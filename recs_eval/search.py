"""The trials that tuning runs."""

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
from recs_eval.search_spaces import Range, SearchSpace, search_spaces

_TRIALS_PER_FIT = 6


@dataclass(frozen=True)
class Trial:
    """Some changes to the settings, and how they did."""

    changes: dict[str, Any]
    search: np.ndarray  # The NDCG of each user in the half that guides the search.
    check: np.ndarray  # Of the other half, which only the winner's test uses.

    @property
    def value(self) -> float:
        return float(self.search.mean())


def trials(
    model: type[Model], evaluators: list[Evaluator], settings: Settings, steps: StepTimer
) -> Iterator[Trial]:
    """Try the given settings first. A fit then serves several trials, which differ only in the blend."""
    with steps.step("first fit"):
        fits = [evaluator.fit(model, settings) for evaluator in evaluators]
    fitted, blend = map(_distributions, _search_spaces(model, fits, settings))
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=settings.seed))
    of_fit: dict[str, Any] = {}
    for number in range(settings.evaluation.trials):
        is_new_fit = not blend or number % _TRIALS_PER_FIT == 0
        suggested = study.ask({} if number == 0 else fitted | blend if is_new_fit else blend)
        changes = of_fit | {key: _rounded(value) for key, value in suggested.params.items()}
        tried = settings.changed(changes)
        with steps.step("trial") as step:
            if is_new_fit and number:
                for earlier in fits:
                    earlier.backend.release()
                fits = [evaluator.fit(model, tried) for evaluator in evaluators]
                of_fit = {key: value for key, value in changes.items() if key in fitted}
            trial = Trial(changes, *_halves(fits, evaluators, tried))
            study.tell(suggested, trial.value)
            step.summary = f"{number + 1}: {trial.value:.4f}, best {study.best_value:.4f}"
        yield trial


def is_beyond_noise(gains: np.ndarray) -> bool:
    """Say whether the gains pass a paired, one-sided test at 95%."""
    return len(gains) > 1 and bool(gains.mean() > 1.645 * gains.std(ddof=1) / np.sqrt(len(gains)))


def _search_spaces(
    model: type[Model], fits: list[FittedModel], settings: Settings
) -> tuple[SearchSpace, SearchSpace]:
    """Leave the blend to the ranker if that has learned one. If it has not, spare the trials its attempts."""
    fitted, blend = search_spaces(model.name, settings)
    if not any(fit.ranker for fit in fits):
        # A blend that was tuned without the ranker must be served without it too.
        lost_validation = any(fit.ranker_report and fit.ranker_report["users"] for fit in fits)
        if settings.ranker.enabled and (blend or lost_validation):
            return fitted | {"ranker.enabled": [False]}, blend
        return fitted, blend
    log.info("The ranker learns the blend, so the search is over what it cannot learn.")
    if not settings.events.time:
        return fitted, {}
    period = fits[-1].period
    days = settings.ranker.horizon_days or (period.end - period.start) / DAY
    return fitted | {"ranker.horizon_days": Range(days / 4, 2 * days)}, {}


def _distributions(space: SearchSpace) -> dict[str, BaseDistribution]:
    return {
        key: FloatDistribution(x.low, x.high, log=x.log)
        if isinstance(x, Range)
        else CategoricalDistribution(x)
        for key, x in space.items()
    }


def _halves(
    fits: list[FittedModel], evaluators: list[Evaluator], settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """Split the users' means over the periods in two, in an order that is the same for every trial."""
    found = []
    for fitted, evaluator in zip(fits, evaluators, strict=True):
        ndcg = evaluator.headline_ndcg(fitted.with_blend(settings, evaluator.data))
        found.append(to_arrow(ndcg.select(F.xxhash64(USER).alias(USER), "ndcg")).to_pandas())
    by_user = pd.concat(found).groupby(USER)["ndcg"].mean().to_numpy()
    return by_user[0::2], by_user[1::2]


def _rounded(value: Any) -> Any:
    return float(f"{value:.3g}") if isinstance(value, float) else value
