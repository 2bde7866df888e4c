"""Running every model on every split."""

from collections.abc import Iterable, Iterator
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
from recs_core.pipeline.recommend import recommend
from recs_core.ranker.training import describe_ranker
from recs_core.spark.backend import Backend
from recs_eval.comparison import MAIN_MODELS, compare
from recs_eval.evaluator import Evaluator, evaluator_of
from recs_eval.examples import add_lists, example_users, most_recommended
from recs_eval.metrics import averages, spread
from recs_eval.picking import pick_variant
from recs_eval.present import PresentLists, read_present
from recs_eval.results import Results, VarietyPoint
from recs_eval.search_spaces import ablations
from recs_eval.splits import Split
from recs_eval.tasks import NEXT_ITEM, Task, is_of_sessions, tasks_of
from recs_models.registry import MODELS


def run_backtest(splits: Iterable[Split], settings: Settings, backend: Backend, steps: StepTimer) -> Results:
    """Measure every model on every split.

    A fit is uncached once it is measured. Its broadcasts stay until the intervals are known, since Spark may
    have to compute the metrics again.
    """
    results, cases = Results(settings, seconds=steps.seconds), list[DataFrame]()
    for split in splits:
        log.info(f"Trained through {split.data.period.label}, tested on {split.tested_on}")
        with steps.step("test users"):
            evaluator = evaluator_of(split, settings)
            if not results.periods:
                results.is_of_sessions = is_of_sessions(evaluator)
            tasks = tasks_of(evaluator, settings, results.is_of_sessions)
        if (
            results.is_of_sessions
            and NEXT_ITEM in (task.name for task in tasks)
            and settings.evaluation.compared != [PRESENT]
        ):
            results.judged_by = NEXT_ITEM
        results.periods.append((split.data.period, split.tested_on))
        results.counts, results.rejected = split.data.counts, split.data.rejected_counts
        trial = _SplitTrial(evaluator, tasks, results, cases, backend, steps)
        for name in settings.evaluation.compared:
            trial.measure(name)
        split.data.backend.uncache()
    with steps.step("intervals"):
        judged = reduce(DataFrame.union, cases).where(F.col("segment") == results.judged_by)
        results.comparisons = results.against_incumbent = compare(judged)
        if results.incumbent not in (None, results.comparisons[0].baseline):
            results.against_incumbent = compare(judged, results.incumbent)
    return results


@dataclass(frozen=True)
class _SplitTrial:
    """The measuring of one split, which adds to `results` and to `cases`."""

    evaluator: Evaluator
    tasks: list[Task]
    results: Results
    cases: list[DataFrame]  # model, period, segment, user, ndcg
    backend: Backend
    steps: StepTimer
    with_rivals: set[str] = field(default_factory=set)  # The tasks whose own rivals have been measured.

    @property
    def period(self) -> str:
        return self.evaluator.data.period.label

    @property
    def is_last(self) -> bool:
        return len(self.results.periods) == self.evaluator.evaluation.periods

    def measure(self, name: str) -> None:
        evaluator = self.evaluator
        if name == PRESENT and (source := evaluator.evaluation.recommendations):
            self._users_lists(name, read_present(source, evaluator.data, evaluator.users))
            return
        with self.steps.step(f"fit {name}") as step:
            description, variant = pick_variant(MODELS[name], evaluator.data)
            self.results.variants |= {name: description} if description else {}
            step.summary = description or ""
            whole = evaluator.fit_for_everyone(MODELS[name], self.results.settings, variant)
            if any(task.needs_basket_ranker for task in self.tasks):
                whole = fit_basket_ranker(whole, evaluator.data.on(whole.backend, whole.settings))
            fitted = evaluator.for_test_users(whole)
        self._users_lists(name, fitted)
        self._model_details(name, fitted)
        for task in self.tasks:
            self._task(name, task, whole)
        fitted.backend.uncache()

    def _users_lists(self, name: str, model: FittedModel | PresentLists) -> None:
        evaluator, results, evaluation = self.evaluator, self.results, self.evaluator.evaluation
        with self.steps.step(f"test {name}") as step:
            lists, uncache = self.backend.cache(
                model.lists if isinstance(model, PresentLists) else recommend(model), f"lists of {name}"
            )
            is_rated = evaluation.candidates == "rated"
            if not self._add(
                name, evaluator.metrics(model if is_rated else PresentLists(lists), evaluation.k)
            ):
                raise InputError(
                    "No test rating is above zero, so there is no order to judge. Check events.weight."
                )
            for row in [] if is_rated else self._spread(lists, evaluation.k):
                results.metrics.append({"model": name, "period": self.period, **row})
            step.summary = (
                f"NDCG@{evaluation.headline_k} {results.value(name, 'ndcg', period=self.period):.4f}"
            )
        if self.is_last and name in results.shown and not results.is_of_sessions:
            with self.steps.step("example users"):
                results.examples = results.examples or example_users(evaluator)
                add_lists(results.examples, name, lists, evaluator)
                results.favourites[name] = most_recommended(lists, evaluator)
        uncache()

    def _model_details(self, name: str, fitted: FittedModel) -> None:
        evaluator, results = self.evaluator, self.results
        if rounds := fitted.model.manifest().get("rounds"):
            results.objectives[name] = [report["objective"] for report in rounds]
        if results.is_of_sessions:  # The rest is about users' lists.
            return
        if verdict := fitted.ranker_report:
            results.rankers[name] = verdict
            log.info(f"  {describe_ranker(verdict)}")
            ndcg = results.value(name, "ndcg", period=self.period) or 0
            if fitted.ranker:
                with self.steps.step("its fixed blend") as step:
                    ndcg = evaluator.mean_ndcg(replace(fitted, ranker=None))
                    step.summary = f"NDCG@{evaluator.evaluation.headline_k} {ndcg:.4f}"
            results.fixed_blends.setdefault(name, []).append(ndcg)
        if self.is_last and not fitted.ranker and ablations(name, fitted.settings):
            with self.steps.step(f"{fitted.model.title}'s parts"):
                results.without[name] = dict(self._without_each_part(fitted))
        is_drawn = (
            name == results.shown[0]
            and name in MAIN_MODELS
            and evaluator.evaluation.candidates == "catalogue"
        )
        if self.is_last and is_drawn and evaluator.evaluation.varieties:
            with self.steps.step("variety"):
                results.varieties = [
                    self._with_variety(fitted, x) for x in sorted(evaluator.evaluation.varieties)
                ]

    def _task(self, name: str, task: Task, fitted: FittedModel) -> None:
        with self.steps.step(task.name.replace("_", " ")) as step:
            named = [(name + suffix, lists) for suffix, lists in task.of_model(fitted)]
            named += [] if task.name in self.with_rivals else task.of_rivals(fitted)
            self.with_rivals.add(task.name)
            k, figures = self.results.length_of(task.name), []
            for model, lists in named:
                self._add(model, task.metrics(lists))
                figures.append(f"{model} {self.results.value(model, 'ndcg', task.name, self.period, k):.4f}")
            step.summary = f"NDCG@{k}: {', '.join(figures)}" if figures else ""

    def _add(self, name: str, metrics: DataFrame) -> bool:
        """Keep a model's metrics, and say whether there are any."""
        metrics, _ = self.backend.cache(metrics, f"metrics of {name}")
        rows = averages(metrics)
        self.results.metrics += [{"model": name, "period": self.period, **row} for row in rows]
        headline = metrics.where(F.col("k") == self.evaluator.evaluation.headline_k)
        labels = F.lit(name).alias("model"), F.lit(self.period).alias("period")
        self.cases.append(headline.select(*labels, "segment", F.col(USER).cast("string"), "ndcg"))
        return bool(rows)

    def _spread(self, lists: DataFrame, ks: list[int]) -> list[dict]:
        return spread(lists, self.evaluator.items, int(self.evaluator.data.catalogue.eligible.sum()), ks)

    def _with_variety(self, fitted: FittedModel, variety: float) -> VarietyPoint:
        name, k = fitted.model.name, self.evaluator.evaluation.headline_k
        if variety == fitted.settings.output.variety:
            ndcg, coverage = (
                self.results.value(name, x, period=self.period) or 0 for x in ("ndcg", "coverage")
            )
            return VarietyPoint(variety, ndcg, coverage)
        varied = replace(fitted, settings=fitted.settings.changed({"output.variety": variety}))
        lists, _ = fitted.backend.cache(recommend(varied), "varied lists")
        coverage = next(row["value"] for row in self._spread(lists, [k]) if row["metric"] == "coverage")
        return VarietyPoint(variety, self.evaluator.mean_ndcg(PresentLists(lists)), coverage)

    def _without_each_part(self, fitted: FittedModel) -> Iterator[tuple[str, float]]:
        """Yield each part of the score that is in use, and the NDCG without it."""
        for part, changes in ablations(fitted.model.name, fitted.settings).items():
            if (less := fitted.settings.changed(changes)) != fitted.settings:
                yield part, self.evaluator.mean_ndcg(fitted.with_blend(less, self.evaluator.data))
