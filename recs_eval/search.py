"""What tuning may change, and the trials that it runs."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from pyspark.sql import functions as F

from recs_core.columns import USER
from recs_core.console import Steps
from recs_core.settings import Settings
from recs_core.spark.gateway import to_arrow
from recs_eval import contenders
from recs_eval.contenders import Contender
from recs_eval.exam import Exam
from recs_eval.results import headline_ndcg

Space = dict[str, BaseDistribution]
_TRIALS_PER_FIT = 6


@dataclass(frozen=True)
class Trial:
    changes: dict[str, Any]
    search: np.ndarray  # The NDCG of each user in the half that guides the search.
    check: np.ndarray  # Of the other half, which only the winner's test uses.

    @property
    def value(self) -> float:
        return float(self.search.mean())


def spaces(model: str, settings: Settings) -> tuple[Space, Space]:
    """The settings that need a new fit, and those that do not."""
    half_lives = CategoricalDistribution([4, 8, 15, 30, 60, 120, 365])
    is_timed, dfm = bool(settings.events.time), settings.dfm
    sides = [
        side
        for side, table in (("user", settings.users), ("item", settings.items))
        if table and table.features
    ]
    fitted: Space = {f"{model}.half_life_days": half_lives} if is_timed else {}
    if model == "dfm":
        fitted |= {"dfm.side_weight": FloatDistribution(0.1, 2, log=True)} if sides else {}
        if dfm.objective == "rating":
            return fitted | {
                "dfm.scale": FloatDistribution(0.01, 1, log=True),
                "dfm.penalty": FloatDistribution(0.1, 30, log=True),
            }, {}
        fitted["dfm.scale"] = FloatDistribution(0.1 / dfm.bits, 1.5 / dfm.bits, log=True)
        return fitted | {"dfm.confidence": FloatDistribution(1, 300, log=True)}, {}

    fitted["fire.rank"] = CategoricalDistribution([16, 32, 64, 128, 256])
    fitted |= {
        f"fire.{side}_side.threshold": CategoricalDistribution([0.3, 0.55, 0.6, 0.9]) for side in sides
    }
    blend: Space = {f"fire.{side}_side.weight": FloatDistribution(0.01, 3, log=True) for side in sides}
    blend["fire.low_pass"] = FloatDistribution(0.01, 3, log=True)
    blend["fire.trend_weight"] = FloatDistribution(0.01, 5, log=True)
    blend["fire.trend_power"] = FloatDistribution(0, 1)
    if settings.allows_repeats:
        blend["fire.repeat_weight"] = FloatDistribution(0.01, 30, log=True)
    if is_timed:
        blend["fire.trend_half_life_days"] = FloatDistribution(1, 60, log=True)
    return fitted, blend


def changed(settings: Settings, changes: dict[str, Any]) -> Settings:
    tree = settings.model_dump()
    for key, value in changes.items():
        *parents, name = key.split(".")
        reduce(dict.__getitem__, parents, tree)[name] = value
    return Settings.model_validate(tree)


def trials(model: str, exams: list[Exam], settings: Settings, steps: Steps) -> Iterator[Trial]:
    """The given settings first. A fit then serves several trials, which differ only in what needs none."""
    fitted, blend = spaces(model, settings)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=settings.seed))
    fits: list[Contender] = []
    of_fit: dict[str, Any] = {}
    for number in range(settings.evaluation.trials):
        is_new_fit = not blend or number % _TRIALS_PER_FIT == 0
        suggested = study.ask({} if number == 0 else fitted | blend if is_new_fit else blend)
        changes = of_fit | {key: _rounded(value) for key, value in suggested.params.items()}
        tried = changed(settings, changes)
        with steps.step("trial") as step:
            if is_new_fit:
                _release(fits)
                fits = [
                    contenders.fit(model, exam, tried, Steps(steps.spark, logging.DEBUG)) for exam in exams
                ]
                of_fit = {key: value for key, value in changes.items() if key in fitted}
            trial = Trial(changes, *_halves(fits, exams, tried))
            study.tell(suggested, trial.value)
            step.summary = f"{number + 1}: {trial.value:.4f}, best {study.best_value:.4f}"
        yield trial
    _release(fits)


def is_beyond_noise(gains: np.ndarray) -> bool:
    """A paired, one-sided test at 95%."""
    return len(gains) > 1 and bool(gains.mean() > 1.645 * gains.std(ddof=1) / np.sqrt(len(gains)))


def _halves(fits: list[Contender], exams: list[Exam], settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """Each user's mean over the periods, in an order that is the same for every trial."""
    found = []
    for contender, exam in zip(fits, exams, strict=True):
        marks = headline_ndcg(
            contender.blended(settings.fire) if contender.blended else contender, exam, settings
        )
        found.append(to_arrow(marks.select(F.xxhash64(USER).alias(USER), "ndcg")).to_pandas())
    by_user = pd.concat(found).groupby(USER)["ndcg"].mean().to_numpy()
    return by_user[0::2], by_user[1::2]


def _rounded(value: Any) -> Any:
    return float(f"{value:.3g}") if isinstance(value, float) else value


def _release(fits: list[Contender]) -> None:
    for contender in fits:
        contender.release()
