"""Fit: from a dataset, and perhaps an earlier run, to a model that can recommend and be saved."""

from dataclasses import replace

from recs_core.console import log
from recs_core.dataset.dataset import Dataset
from recs_core.dataset.supported_pairs import supported_pairs
from recs_core.model import Model
from recs_core.numerics.dislikes import WeightSummary, disliked_items, min_liked_rating
from recs_core.numerics.events import EventBlock
from recs_core.numerics.users import Users
from recs_core.pipeline.fitted import FittedModel
from recs_core.ranker.baskets import train_basket_ranker
from recs_core.ranker.feature_tables import feature_tables_of, signal_set_of, with_own_items
from recs_core.ranker.scorer import RankedScorer
from recs_core.ranker.totals import count_totals
from recs_core.ranker.training import describe_ranker, train_ranker, why_not_ranked
from recs_core.runs.warm_start import PreviousRun
from recs_core.spark.blocks import Blocks
from recs_core.tables.bought_together import bought_together


def fit(
    model_class: type[Model], data: Dataset, previous: PreviousRun | None = None, similar_items: bool = True
) -> FittedModel:
    """Fit a model with its ranker, and find which items its tables may show as similar or as reasons.

    `previous` is an earlier run to start warm from. A caller that will never ask for `similar_items` can save
    the work that only they need.
    """
    fitted = _fit_with_ranker(model_class, data, previous)
    if fitted.gives_reasons or (similar_items and fitted.scorer.links_items):
        with data.timer.step("supported pairs", quiet=True):
            fitted = replace(fitted, supported_pairs=supported_pairs(data, fitted.model.catalogue))
    return _with_dislikes(fitted, data) if fitted.gives_reasons else fitted


def _fit_with_ranker(model_class: type[Model], data: Dataset, previous: PreviousRun | None) -> FittedModel:
    """Fit a model, and put a ranker or a rule over it if that beats its fixed blend on held-out events.

    `previous` is an earlier run to start warm from. A baseline never gets a ranker.
    """
    if not model_class.uses_ranker:
        return FittedModel.of(model_class.fit(data, previous), data)

    # The ranker comes first, so that its model of the training split is freed before the whole log's is made.
    training = train_ranker(model_class, data)
    model = model_class.fit(replace(data, earlier_choices=training.model_choices), previous)
    fitted = replace(FittedModel.of(model, data), ranker_report=training.as_json())
    # There is a ranking model only if the blend lost. Its signals are then computed from the whole log.
    if training.ranking_model:
        with data.timer.step("ranker's signals") as step:
            totals = count_totals(data, model.catalogue.index, signal_set_of(data))
            tables = feature_tables_of(totals, data, model.catalogue)
            ranker = RankedScorer(model.scorer, data.backend.broadcast(tables), training.ranking_model)
            # The ranker also needs to know how often and how recently each user had each of their items.
            fitted = replace(fitted, ranker=ranker, ranker_totals=totals)
            fitted = fitted.with_users(with_own_items(data, model, totals.signal_set))
            # For the console: the links in the two graphs of visits.
            step.sizes(edges=len(tables.follows.values) + len(tables.near.values))
    log.log(data.timer.level, f"  {describe_ranker(training.as_json())}")
    return fitted


def _with_dislikes(fitted: FittedModel, data: Dataset) -> FittedModel:
    """Give each user the items that they sent back or disliked, which only the events' weights can tell."""
    weight_sql = data.settings.events.weight
    if not weight_sql:
        return fitted
    weights = WeightSummary.combine(
        data.events.map(lambda events: WeightSummary.of(events.weights)).collect()
    )
    min_rating = min_liked_rating(weight_sql, weights)
    if min_rating is None and weights.lowest > 0:
        return fitted

    users = users_with_dislikes(fitted.model, data, min_rating)
    return replace(fitted, min_liked_rating=min_rating).with_users(users)


def users_with_dislikes(model: Model, data: Dataset, min_rating: float | None) -> Blocks[Users]:
    """Return the model's users, each with the items that they sent back, or rated below `min_rating`."""

    def add_dislikes(users: Users, events: EventBlock) -> Users:
        return replace(users, disliked=disliked_items(events, min_rating))

    return model.users.zip_with(data.events_in(model.catalogue.index), add_dislikes)


def fit_basket_ranker(fitted: FittedModel, data: Dataset) -> FittedModel:
    """Add the ranker that continues baskets, if the settings want it and the log can teach it."""
    model = fitted.model
    is_wanted = model.uses_ranker and data.settings.ranker.baskets and data.settings.events.time
    if not is_wanted or why_not_ranked(type(model), data.settings):
        return fitted
    with data.timer.step("learn from baskets") as step:
        training = train_basket_ranker(type(model), data)
        step.summary = training.reason
        if training.ranking_model is None:
            return fitted
        # The feature tables are the same for both rankers, so those of the users' ranker are shared.
        if fitted.ranker:
            tables = fitted.ranker.feature_tables
        else:
            totals = count_totals(data, model.catalogue.index, signal_set_of(data))
            tables = data.backend.broadcast(feature_tables_of(totals, data, model.catalogue))
            fitted = replace(fitted, ranker_totals=totals)
    return replace(fitted, basket_ranker=RankedScorer(model.scorer, tables, training.ranking_model))


def fit_bought_together(fitted: FittedModel, data: Dataset) -> FittedModel:
    """Add the table `bought_together`, if the events have baskets.

    It lists, for each item, the other items that are most often in the same order.
    """
    if not data.settings.events.basket:
        return fitted
    with data.timer.step("count baskets"):
        return replace(fitted, bought_together=bought_together(data))
