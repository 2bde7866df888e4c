"""Fitting a model on one split's training events, and measuring its lists against that split's hits."""

from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import ITEM, USER
from recs_core.config.evaluation import EvaluationSettings
from recs_core.config.settings import Settings
from recs_core.dataset.dataset import Dataset
from recs_core.errors import InputError
from recs_core.inputs.read_failures import as_input_errors
from recs_core.model import Model
from recs_core.pipeline.fit import fit
from recs_core.pipeline.fitted import FittedModel
from recs_core.pipeline.recommend import find_users, score_pairs
from recs_eval.columns import ALL_USERS, ITEM_COUNT, SEGMENT
from recs_eval.hits import hits_by_segment, hits_by_user, item_frame
from recs_eval.lists import Lists, model_lists
from recs_eval.metrics import coverage_metrics, list_metrics, rated_metrics
from recs_eval.splits import EvaluationSplit
from recs_models.baseline import Variant
from recs_models.registry import MODELS


@dataclass(frozen=True)
class Evaluator:
    """One split, ready for measuring. Its *test users* are those who have a hit."""

    training: Dataset
    evaluation: EvaluationSettings
    tested_on: str  # What the test events are, such as a period's label.
    test_events: DataFrame  # Hits or not.
    test_users: DataFrame  # user, item_count
    # segment, user, item, weight, and perhaps price. A hit has a row in each of its segments.
    hits: DataFrame
    items: DataFrame  # item, item_index, is_popular, is_new, eligible, and perhaps price

    @property
    def hit_pairs(self) -> DataFrame:
        """The user and the item of each hit, once."""
        # A hit has a row in each of its segments, and every hit is in this one.
        return self.hits.where(F.col(SEGMENT) == ALL_USERS).select(USER, ITEM)

    def fit(self, model_class: type[Model], settings: Settings) -> FittedModel:
        """Fit a model, and keep only the test users' state."""
        return self.for_test_users(self.fit_for_all_users(model_class, settings))

    def fit_for_all_users(
        self, model_class: type[Model], settings: Settings, variant: Variant | None = None
    ) -> FittedModel:
        """Fit a model, or a baseline's `variant`, for lists as long as the largest k that is measured.

        The fit has a back end of its own, so that it can be freed while the training data stays.
        """
        top_n = max(self.evaluation.k)
        if settings.output.new_item_slots:
            # The places kept for new items are a list's last, so a shorter list would move them up.
            top_n = max(top_n, settings.output.top_n)
        # A backtest measures the model's lists, so it has no control group.
        data = self.training.for_one_fit(settings.changed({"output.top_n": top_n, "experiment": None}))
        if variant:
            return FittedModel.of(model_class.fit(data, **variant), data)
        return fit(model_class, data, similar_items=False)

    def for_test_users(self, fitted: FittedModel) -> FittedModel:
        """Replace the model's users by the test users, new ones included, so that just those get lists."""
        users = find_users(fitted, self.test_users.select(USER))
        return fitted.with_users(users.cache("test users' state"))

    def metrics(self, measured: FittedModel | Lists, ks: list[int]) -> DataFrame:
        """Measure a model, or finished lists, and return a row for each segment, test user and k.

        If only each user's own test items are ordered ("rated"), a model scores just those pairs and makes no
        lists. Lists that were cut below a k are refused, since the items that were cut off would count as
        misses.
        """
        orders_rated_items = self.evaluation.candidates == "rated"
        if orders_rated_items and isinstance(measured, FittedModel):
            return rated_metrics(score_pairs(measured, self.hit_pairs), self.hits, ks)

        lists = measured if isinstance(measured, Lists) else model_lists(measured)
        if lists.top_n is not None and max(ks) > lists.top_n:
            raise ValueError(
                f"Cannot measure at k = {max(ks)}, since the lists have {lists.top_n} items. "
                "Raise evaluation.k."
            )
        if orders_rated_items:
            return rated_metrics(lists.scores(), self.hits, ks)
        return list_metrics(lists.rows, self.hits, ks)

    def ndcg_by_user(self, measured: FittedModel | Lists) -> DataFrame:
        """Return each test user's `ndcg` for a model or its lists, at the `evaluation.k` nearest 10."""
        metrics = self.metrics(measured, [self.evaluation.headline_k])
        return metrics.where(F.col(SEGMENT) == ALL_USERS).select(USER, "ndcg")

    def mean_ndcg(self, measured: FittedModel | Lists) -> float:
        """Measure a model or finished lists, and return the mean NDCG over the test users."""
        [means] = self.ndcg_by_user(measured).agg(F.avg("ndcg").alias("ndcg")).head(1)
        return means["ndcg"]

    def coverage_metrics(self, lists: Lists, ks: list[int]) -> list[dict[str, Any]]:
        """Measure which parts of the catalogue the lists hold, as rows of segment, metric, k and value."""
        eligible_count = int(self.training.catalogue.eligible.sum())
        return coverage_metrics(lists.rows, self.items, eligible_count, ks)


def evaluator_of(split: EvaluationSplit, settings: Settings, max_users: int | None = None) -> Evaluator:
    """Find a split's test users and their hits. With `max_users`, keep a hash sample of that many users."""
    training = split.training
    items, _ = training.backend.cache(item_frame(training), "items")
    # A row for each test user, with their hits and their count of items in training.
    by_user = hits_by_user(split, settings.evaluation, items)
    if max_users:
        by_user = by_user.orderBy(F.xxhash64(F.lit(settings.seed), USER), USER).limit(max_users)
    by_user, _ = training.backend.cache(by_user.repartition(training.events.count, USER), "test users")
    with as_input_errors("events"):
        if by_user.count() == 0:
            raise InputError(
                f"No event of {split.tested_on} is a hit, so there is nothing to measure. "
                "Check evaluation.min_weight, and output.exclude_seen if users only repeat themselves."
            )
    return Evaluator(
        training=training,
        evaluation=settings.evaluation,
        tested_on=split.tested_on,
        test_events=split.test_events,
        test_users=by_user.select(USER, ITEM_COUNT),
        hits=hits_by_segment(by_user, items),
        items=items,
    )


def check_models(model_names: list[str], settings: Settings) -> None:
    """Raise an `InputError`, before any work, if these models cannot be measured with these settings."""
    for name in model_names:
        MODELS[name].check(settings)
    if settings.evaluation.candidates == "rated" and not settings.events.weight:
        raise InputError("evaluation.candidates = 'rated' needs events.weight, the ratings' column.")
