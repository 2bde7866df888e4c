"""What the report shows of a model besides its metrics: examples, its fixed blend, its parts and variety."""

from dataclasses import dataclass, replace

from recs_core.console import StepTimer, log
from recs_core.pipeline.fitted import FittedModel
from recs_core.ranker.training import describe_ranker
from recs_eval.comparison import MAIN_MODELS
from recs_eval.evaluator import Evaluator
from recs_eval.examples import example_lists, example_users, most_recommended
from recs_eval.lists import Lists, model_lists
from recs_eval.results import Results, VarietyPoint
from recs_eval.search_spaces import ablations


@dataclass(frozen=True)
class Diagnostics:
    """Adds to `results` for the latest split, of which they must hold the model's metrics already."""

    evaluator: Evaluator
    results: Results
    timer: StepTimer

    @property
    def is_last_split(self) -> bool:
        """Whether the split being measured is the backtest's last, from which the report's details come."""
        return len(self.results.periods) == self.evaluator.evaluation.periods

    def add_examples(self, model_name: str, lists: Lists) -> None:
        """Keep a few users' lists and the most recommended items, if the report shows this model's."""
        results = self.results
        is_shown = model_name in results.example_models and not results.is_session_log
        if not (is_shown and self.is_last_split):
            return
        with self.timer.step("example users"):
            if not results.example_users:
                results.example_users = example_users(self.evaluator)
            results.example_lists[model_name] = example_lists(self.evaluator, lists, results.example_users)
            results.most_recommended[model_name] = most_recommended(self.evaluator, lists)

    def add_for_model(self, fitted: FittedModel) -> None:
        """Add to the results what the report shows of a model besides its metrics.

        That is its training curve, its NDCG without the ranker and without each part of its score, and what
        `output.variety` costs. `fitted` must hold only the test users' state.
        """
        rounds = fitted.model.manifest().get("rounds")  # Only a model that trains in rounds has these.
        if rounds:
            self.results.objectives[fitted.model.name] = [report["objective"] for report in rounds]
        if self.results.is_session_log:  # The other diagnostics are about users' lists.
            return
        self._add_fixed_blend(fitted)
        if self.is_last_split:
            self._add_ablations(fitted)
            self._add_variety_curve(fitted)

    def _add_fixed_blend(self, fitted: FittedModel) -> None:
        """Keep the ranker's validation result, and the NDCG that the model has without its ranker."""
        if not fitted.ranker_report:  # A baseline.
            return
        model_name = fitted.model.name
        self.results.ranker_reports[model_name] = fitted.ranker_report
        self.results.choices.setdefault(model_name, []).append(fitted.ranker_report["choice"])
        log.info(f"  {describe_ranker(fitted.ranker_report)}")
        if fitted.ranker:
            with self.timer.step("its fixed blend") as step:
                ndcg = self.evaluator.mean_ndcg(replace(fitted, ranker=None))
                step.summary = f"NDCG@{self.evaluator.evaluation.headline_k} {ndcg:.4f}"
        else:
            # No ranker is in use, so the lists that were measured are the fixed blend's.
            ndcg = self._stored_metric(fitted, "ndcg")
        self.results.fixed_blend_ndcgs.setdefault(model_name, []).append(ndcg)

    def _add_ablations(self, fitted: FittedModel) -> None:
        """Measure the NDCG without each part of the fixed blend, if the lists come from that blend."""
        changes_by_part = ablations(fitted.model.name, fitted.settings)
        if fitted.ranker or not changes_by_part:
            return
        ndcg_without = {}
        with self.timer.step(f"{fitted.model.title}'s parts"):
            for part, changes in changes_by_part.items():
                without_part = fitted.settings.changed(changes)
                is_part_in_use = without_part != fitted.settings
                if is_part_in_use:
                    ablated = fitted.with_blend(without_part, self.evaluator.training)
                    ndcg_without[part] = self.evaluator.mean_ndcg(ablated)
        self.results.ablations[fitted.model.name] = ndcg_without

    def _add_variety_curve(self, fitted: FittedModel) -> None:
        """Measure NDCG and coverage at each of `evaluation.varieties`, for the first of the main models.

        Those are values of `output.variety`, which trades accuracy for more varied lists. The report draws
        them.
        """
        evaluation = self.evaluator.evaluation
        model_name = fitted.model.name
        is_first_main_model = model_name in MAIN_MODELS and model_name == self.results.example_models[0]
        if is_first_main_model and evaluation.candidates == "catalogue" and evaluation.varieties:
            with self.timer.step("variety"):
                varieties = sorted(evaluation.varieties)
                self.results.variety_curve = [self._at_variety(fitted, variety) for variety in varieties]

    def _at_variety(self, fitted: FittedModel, variety: float) -> VarietyPoint:
        """Return the NDCG and the coverage of the test users' lists with `output.variety` set to `variety`.

        The setting trades accuracy for more varied lists, and needs no new fit. The config's own value has
        been measured already.
        """
        if variety == fitted.settings.output.variety:
            return VarietyPoint(
                variety, self._stored_metric(fitted, "ndcg"), self._stored_metric(fitted, "coverage")
            )
        lists = model_lists(replace(fitted, settings=fitted.settings.changed({"output.variety": variety})))
        cached_rows, _ = fitted.backend.cache(lists.rows, "varied lists")
        lists = replace(lists, rows=cached_rows)
        metrics = self.evaluator.coverage_metrics(lists, [self.evaluator.evaluation.headline_k])
        coverage = next(row["value"] for row in metrics if row["metric"] == "coverage")
        return VarietyPoint(variety, self.evaluator.mean_ndcg(lists), coverage)

    def _stored_metric(self, fitted: FittedModel, metric: str) -> float:
        """Look up a metric of the model's lists on this split, or 0 if the results do not hold it."""
        return self.results.value(fitted.model.name, metric, period=self.evaluator.training.period.label) or 0
