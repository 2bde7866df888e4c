"""The loop of a backtest: for each split and each model, fit, recommend and measure."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import USER
from recs_core.config.evaluation import PRESENT
from recs_core.config.settings import Settings
from recs_core.console import StepTimer, log
from recs_core.errors import InputError
from recs_core.pipeline.fit import fit_basket_ranker
from recs_core.pipeline.fitted import FittedModel
from recs_core.spark.backend import Backend
from recs_eval.columns import SEGMENT
from recs_eval.comparison import compare
from recs_eval.diagnostics import Diagnostics
from recs_eval.evaluator import Evaluator, evaluator_of
from recs_eval.lists import Lists, model_lists, read_present_lists
from recs_eval.metrics import averages
from recs_eval.picking import pick_variant
from recs_eval.results import Results, TestedPeriod
from recs_eval.splits import EvaluationSplit
from recs_eval.tasks import NextItem, Task, is_session_log, tasks_of
from recs_models.baseline import Variant
from recs_models.registry import MODELS


def measure_models(
    splits: Iterable[EvaluationSplit], settings: Settings, backend: Backend, timer: StepTimer
) -> Results:
    """Measure every model on every split, and compare the models. Each split is ingested when it is reached.

    A fit is uncached once it is measured. Its broadcasts stay until the intervals are known, since Spark may
    have to compute the metrics again.
    """
    results = Results(settings, seconds=timer.seconds)
    ndcgs: list[DataFrame] = []  # Each case's NDCG, by model and period, for the 95% intervals.
    for split in splits:
        backtest = _start_split(split, results, backend, timer)
        for model_name in settings.evaluation.compared:
            if model_name == PRESENT:  # The team's present system, whose lists are read from a table.
                backtest.measure_present_system()
            else:
                backtest.measure_model(model_name)
        ndcgs += backtest.ndcgs
        split.training.backend.uncache()
    with timer.step("intervals"):
        _add_comparisons(results, reduce(DataFrame.union, ndcgs))
    return results


def _start_split(
    split: EvaluationSplit, results: Results, backend: Backend, timer: StepTimer
) -> "_SplitBacktest":
    """Find a split's test users and tasks, note the split in `results`, and return what measures on it.

    The first split decides whether this is a session log, whose models are compared on the task of each
    session's next item.
    """
    settings = results.settings
    training = split.training
    log.info(f"Trained through {training.period.label}, tested on {split.tested_on}")
    with timer.step("test users"):
        evaluator = evaluator_of(split, settings)
        is_first_split = not results.periods
        if is_first_split:
            results.is_session_log = is_session_log(evaluator)
        tasks = tasks_of(evaluator, results.is_session_log)

    has_next_item = any(isinstance(task, NextItem) for task in tasks)
    has_models = settings.evaluation.compared != [PRESENT]  # The present system takes part in no task.
    if results.is_session_log and has_next_item and has_models:
        results.judged_by = NextItem.name
    results.periods.append(TestedPeriod(training.period, split.tested_on))
    results.input_counts = training.counts
    results.rejected_counts = training.rejected_counts
    return _SplitBacktest(evaluator, tasks, results, backend, timer)


def _add_comparisons(results: Results, ndcgs: DataFrame) -> None:
    """Compare the models with the best baseline, and with the incumbent if that is another.

    `ndcgs` has model, period, segment, user and ndcg. Only the segment `results.judged_by` counts: all test
    users, or the next items of a session log.
    """
    judged = ndcgs.where(F.col(SEGMENT) == results.judged_by)
    results.comparisons = compare(judged)
    if results.incumbent in (None, results.best_baseline):
        results.against_incumbent = results.comparisons
    else:
        results.against_incumbent = compare(judged, results.incumbent)


@dataclass(frozen=True)
class _SplitBacktest:
    """Measures models on one split. It adds their means to `results`, and their users' values to `ndcgs`."""

    evaluator: Evaluator
    tasks: list[Task]
    results: Results
    backend: Backend  # The whole backtest's, since the metrics must outlast the fits and the split.
    timer: StepTimer
    ndcgs: list[DataFrame] = field(default_factory=list)  # model, period, segment, user, ndcg
    tasks_with_baselines_done: set[str] = field(default_factory=set)

    @property
    def period(self) -> str:
        """The label of the last period of training."""
        return self.evaluator.training.period.label

    @property
    def diagnostics(self) -> Diagnostics:
        """What adds the report's extras for this split, such as example lists and the NDCG with no ranker."""
        return Diagnostics(self.evaluator, self.results, self.timer)

    def measure_model(self, model_name: str) -> None:
        """Fit a model on this split, add its metrics for users' lists and each task, and uncache the fit."""
        with self.timer.step(f"fit {model_name}") as step:
            # Tries a baseline's variants on the last periods of training. Other models get None and {}.
            description, variant = pick_variant(MODELS[model_name], self.evaluator.training)
            if description:
                self.results.variants.setdefault(model_name, []).append(description)
                step.summary = description
            for_all_users = self._fit(model_name, variant)
            for_test_users = self.evaluator.for_test_users(for_all_users)
        self._measure_users_lists(model_name, for_test_users)
        self.diagnostics.add_for_model(for_test_users)
        for task in self.tasks:
            self._measure_task(task, for_all_users)  # A task may need any user, as an item's audience does.
        for_test_users.backend.uncache()

    def measure_present_system(self) -> None:
        """Measure the lists of the team's present system, from the table `evaluation.recommendations`."""
        source = self.evaluator.evaluation.recommendations
        assert source is not None, "The settings refuse the present system without its table."
        lists = read_present_lists(source, self.evaluator.training, self.evaluator.test_users)
        self._measure_users_lists(PRESENT, lists)

    def _fit(self, model_name: str, variant: Variant) -> FittedModel:
        """Fit a model or a baseline's variant, with the ranker for baskets if a task needs that."""
        training = self.evaluator.training
        fitted = self.evaluator.fit_for_all_users(MODELS[model_name], self.results.settings, variant)
        if any(task.needs_basket_ranker for task in self.tasks):
            # `on` makes the fit's back end own what this caches, so that both are freed together.
            fitted = fit_basket_ranker(fitted, training.on(fitted.backend, fitted.settings))
        return fitted

    def _measure_users_lists(self, model_name: str, model_or_lists: FittedModel | Lists) -> None:
        """Add the metrics of the test users' lists to the results, and keep a few lists for the report.

        `model_or_lists` is a fitted model, whose lists are made here, or the present system's finished lists.
        """
        evaluation = self.evaluator.evaluation
        with self.timer.step(f"test {model_name}") as step:
            lists = model_or_lists if isinstance(model_or_lists, Lists) else model_lists(model_or_lists)
            cached_rows, uncache_lists = self.backend.cache(lists.rows, f"lists of {model_name}")
            lists = replace(lists, rows=cached_rows)
            # Only each user's own test items are ordered. A model scores those pairs itself, since its top-N
            # lists may lack them, and coverage has no meaning.
            if evaluation.candidates == "rated":
                self._add_metrics(model_name, self.evaluator.metrics(model_or_lists, evaluation.k))
            else:
                self._add_metrics(model_name, self.evaluator.metrics(lists, evaluation.k))
                coverage = self.evaluator.coverage_metrics(lists, evaluation.k)
                self.results.add_metrics(model_name, self.period, coverage)

            ndcg = self.results.value(model_name, "ndcg", period=self.period)
            # Rated users with no rating above zero are left out, and here that was all of them.
            if ndcg is None:
                raise InputError(
                    "No test rating is above zero, so there is no order to judge. Check events.weight."
                )
            step.summary = f"NDCG@{evaluation.headline_k} {ndcg:.4f}"
        self.diagnostics.add_examples(model_name, lists)
        uncache_lists()

    def _measure_task(self, task: Task, fitted: FittedModel) -> None:
        """Measure a model's lists for a task. The task's own baselines are measured with the first model.

        A task is a set of cases other than users' lists, such as baskets to complete. Its name is the segment
        that its metrics are stored under.
        """
        with self.timer.step(task.name.replace("_", " ")) as step:
            lists_by_name = task.model_lists(fitted)
            if task.name not in self.tasks_with_baselines_done:
                lists_by_name |= task.baseline_lists(fitted)
                self.tasks_with_baselines_done.add(task.name)

            figures = []
            for name, lists in lists_by_name.items():
                self._add_metrics(name, task.metrics(lists))
                ndcg = self.results.value(name, "ndcg", task.name, self.period)
                figures.append(f"{name} {ndcg:.4f}")
            if figures:
                step.summary = f"NDCG@{self.results.headline_k(task.name)}: {', '.join(figures)}"

    def _add_metrics(self, model_name: str, metrics: DataFrame) -> None:
        """Add the means of `metrics` to the results, and keep each case's NDCG for the 95% intervals.

        `metrics` has a row for each segment, case and k, with the case's id as `user` and a column per
        metric.
        """
        metrics, _ = self.backend.cache(metrics, f"metrics of {model_name}")
        self.results.add_metrics(model_name, self.period, averages(metrics))
        at_headline_k = metrics.where(F.col("k") == self.evaluator.evaluation.headline_k)
        ndcgs = at_headline_k.select(
            F.lit(model_name).alias("model"),
            F.lit(self.period).alias("period"),
            SEGMENT,
            F.col(USER).cast("string"),  # A task's cases may have ids of another type than the users'.
            "ndcg",
        )
        self.ndcgs.append(ndcgs)
