"""A split's test, ready for measuring: who is tested, what they had, and what they went on to choose."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import ITEM, PRICE, TIME, USER, WEIGHT
from recs_core.config.evaluation import EvaluationSettings
from recs_core.config.settings import Settings
from recs_core.dataset.dataset import Dataset
from recs_core.errors import InputError
from recs_core.inputs.read_failures import as_input_errors
from recs_core.model import Model
from recs_core.numerics.arrow import csr_lists
from recs_core.numerics.events import EventBlock, run_starts
from recs_core.numerics.users import Users
from recs_core.pipeline.fit import fit
from recs_core.pipeline.fitted import FittedModel
from recs_core.pipeline.recommend import find_users, recommend, score_pairs
from recs_core.spark.blocks import to_frame
from recs_eval.metrics import list_metrics, rated_metrics
from recs_eval.present import PresentLists
from recs_eval.splits import Split
from recs_models.baseline import Variant
from recs_models.registry import MODELS

POPULAR_SHARE = 0.01  # Of the catalogue: its most popular items.


@dataclass(frozen=True)
class Evaluator:
    """Fits models on a split's training events, and measures them on its test."""

    data: Dataset
    evaluation: EvaluationSettings
    tested_on: str
    users: DataFrame  # user, items (how many they had)
    truth: DataFrame  # segment, user, item, weight. A hit has a row for each of its segments.
    items: DataFrame  # item, position, is_popular, is_new, eligible, and perhaps price
    test: DataFrame  # All of the test's events.

    @property
    def pairs(self) -> DataFrame:
        return self.truth.where(F.col("segment") == "all").select(USER, ITEM)

    def fit(self, model: type[Model], settings: Settings) -> FittedModel:
        return self.for_test_users(self.fit_for_everyone(model, settings))

    def fit_for_everyone(
        self, model: type[Model], settings: Settings, variant: Variant | None = None
    ) -> FittedModel:
        """Fit a model, or a baseline's `variant`, on a back end of its own."""
        length = max(self.evaluation.k)
        if (
            settings.output.new_item_slots
        ):  # Slots are a list's last places, so a shorter list would move them.
            length = max(length, settings.output.top_n)
        data = self.data.for_one_fit(settings.changed({"output.top_n": length}))
        return FittedModel.of(model.fit(data, **variant), data) if variant else fit(model, data)

    def for_test_users(self, fitted: FittedModel) -> FittedModel:
        return fitted.with_users(find_users(fitted, self.users.select(USER)).cache("test users' state"))

    def metrics(self, model: FittedModel | PresentLists, ks: list[int]) -> DataFrame:
        """Measure each test user at each k. No k may pass the length that models are fitted for."""
        if self.evaluation.candidates == "rated":
            scores = (
                model.scores(self.pairs)
                if isinstance(model, PresentLists)
                else score_pairs(model, self.pairs)
            )
            return rated_metrics(scores, self.truth, ks)
        length = max(self.evaluation.k) if isinstance(model, PresentLists) else model.settings.output.top_n
        if max(ks) > length:
            raise ValueError(
                f"Cannot measure at k = {max(ks)}, since the lists have {length} items. Raise evaluation.k."
            )
        lists = model.lists if isinstance(model, PresentLists) else recommend(model)
        return list_metrics(lists, self.truth, ks)

    def headline_ndcg(self, model: FittedModel | PresentLists) -> DataFrame:
        """Return each user's `ndcg`, at the k that verdicts go by."""
        metrics = self.metrics(model, [self.evaluation.headline_k])
        return metrics.where(F.col("segment") == "all").select(USER, "ndcg")

    def mean_ndcg(self, model: FittedModel | PresentLists) -> float:
        return self.headline_ndcg(model).agg(F.avg("ndcg")).head(1)[0][0]


def check_models(names: list[str], settings: Settings) -> None:
    """Refuse settings that a model would refuse, before any work."""
    for name in names:
        MODELS[name].check(settings)
    if settings.evaluation.candidates == "rated" and not settings.events.weight:
        raise InputError("evaluation.candidates = 'rated' needs events.weight, the ratings' column.")


def evaluator_of(split: Split, settings: Settings, most_users: int | None = None) -> Evaluator:
    data, evaluation = split.data, settings.evaluation
    items = _item_table(data)
    by_user = _hits_by_user(split, evaluation, items)
    if most_users:
        by_user = by_user.orderBy(F.xxhash64(F.lit(settings.seed), USER), USER).limit(most_users)
    by_user, _ = data.backend.cache(by_user.repartition(data.events.count, USER), "test users")
    with as_input_errors("events"):
        if not by_user.count():
            raise InputError(
                f"No event of {split.tested_on} is a hit, so there is nothing to measure. "
                "Check evaluation.min_weight, and output.exclude_seen if users only repeat themselves."
            )
    kind = F.when(F.col("items") > 0, "known_users").otherwise("new_users")
    segments = F.array_compact(F.array(F.lit("all"), "kind", F.when(F.col("hit.is_new"), "new_items")))
    truth = by_user.select(USER, kind.alias("kind"), F.explode("hits").alias("hit"))
    truth = truth.select(F.explode(segments).alias("segment"), USER, f"hit.{ITEM}", f"hit.{WEIGHT}")
    if PRICE in items.columns:
        truth = truth.join(F.broadcast(items.select(ITEM, PRICE)), ITEM, "left")
    return Evaluator(
        data, evaluation, split.tested_on, by_user.select(USER, "items"), truth, items, split.test
    )


def _hits_by_user(split: Split, evaluation: EvaluationSettings, items: DataFrame) -> DataFrame:
    """Return user, hits, and the number of items that they had before the test."""
    tested, is_rated = split.test, evaluation.candidates == "rated"
    if evaluation.min_weight is not None:
        tested = tested.where(F.col(WEIGHT) >= evaluation.min_weight)
    elif not is_rated:
        tested = tested.where(F.col(WEIGHT) > 0)
    tested = tested.groupBy(USER, ITEM).agg(F.max(F.struct(TIME, WEIGHT))[WEIGHT].alias(WEIGHT))
    hit = F.struct(ITEM, WEIGHT, "position", F.coalesce("is_new", F.lit(True)).alias("is_new"))
    by_user = (
        tested.join(F.broadcast(items), ITEM, "left").groupBy(USER).agg(F.collect_list(hit).alias("hits"))
    )
    by_user = by_user.join(_user_table(split.data), USER, "left")
    if not is_rated:
        possible = F.filter(
            "hits", lambda x: ~F.coalesce(F.array_contains("excluded", x["position"]), F.lit(False))
        )
        by_user = by_user.withColumn("hits", possible).where(F.size("hits") > 0)
    return by_user.drop("excluded").fillna(0, "items")


def _user_table(data: Dataset) -> DataFrame:
    def rows(block: tuple[Users, EventBlock]) -> list[pa.RecordBatch]:
        users, events = block
        owners = events.owners
        counts = np.bincount(owners[run_starts(owners, events.items)], minlength=len(users))
        excluded = csr_lists(users.excluded)[0].cast(pa.list_(pa.int32()))
        return pa.table([users.ids, counts, excluded], [USER, "items", "excluded"]).to_batches()

    schema = f"{USER} {data.ids.types[USER].simpleString()}, items long, excluded array<int>"
    return data.users.zip(data.events).to_rows(rows, schema)


def _item_table(data: Dataset) -> DataFrame:
    count = len(data.catalogue)
    is_popular = np.argsort(np.argsort(-data.trend(np.inf), kind="stable")) < np.ceil(POPULAR_SHARE * count)
    columns = {
        ITEM: data.catalogue.ids,
        "position": np.arange(count, dtype=np.int32),
        "is_popular": is_popular,
        "is_new": data.catalogue.is_new,
        "eligible": data.catalogue.eligible,
        **({PRICE: np.nan_to_num(data.catalogue.prices)} if data.settings.value("items.price") else {}),
    }
    return data.backend.cache(to_frame(data.backend, pa.table(columns)), "items")[0]
