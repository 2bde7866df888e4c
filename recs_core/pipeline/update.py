"""Update: from an earlier run's stored model, and the users who have acted since, to a fitted model.

It is the cheap form of `fit`. The rankers keep the functions that they learned at the last refit.
"""

from dataclasses import replace

import pyarrow as pa

from recs_core.columns import ITEM
from recs_core.config.periods import parse_iso_time, requested_period
from recs_core.console import log
from recs_core.dataset.dataset import Dataset
from recs_core.dataset.increment import Increment
from recs_core.dataset.supported_pairs import updated_supported_pairs
from recs_core.model import Model
from recs_core.numerics.item_index import ItemIndex
from recs_core.pipeline.fit import users_with_dislikes
from recs_core.pipeline.fitted import FittedModel
from recs_core.pipeline.storing import load_supported_pairs
from recs_core.ranker.feature_tables import feature_tables_of, with_own_items
from recs_core.ranker.scorer import RankedScorer
from recs_core.ranker.storing import load_ranking_models
from recs_core.ranker.storing_totals import load_totals
from recs_core.ranker.totals import updated_totals
from recs_core.ranker.training import origin_of_lists
from recs_core.runs.warm_start import PreviousRun
from recs_core.storage.entries import Entry


def update(model_class: type[Model], earlier: Entry, item_table: pa.Table, data: Dataset) -> FittedModel:
    """Update the model of the `earlier` run, whose `model/items` is `item_table`, and fold in the users.

    The dataset's new events are marked, and it has at least the users who have one.
    """
    manifest = earlier.manifest
    earlier_period = requested_period(manifest["period"], data.settings)
    assert earlier_period is not None
    earlier_index = ItemIndex(item_table[ITEM].combine_chunks())
    increment = Increment.of(data, earlier_index, earlier_period, parse_iso_time(manifest["fitted_until"]))

    model = model_class.update(PreviousRun(earlier, data.settings), item_table, increment)
    fitted = replace(
        FittedModel.of(model, data),
        ranker_report=manifest.get("ranker"),
        min_liked_rating=manifest.get("min_liked_rating"),
    )

    if fitted.ranker_report:
        log.log(data.timer.level, f"  {origin_of_lists(fitted.ranker_report)}, as the last refit chose.")

    increment = increment.in_index(model.catalogue.index)
    fitted = _with_updated_rankers(fitted, earlier, increment)
    with data.timer.step("supported pairs", quiet=True):
        pairs = load_supported_pairs(earlier, len(earlier_index))
        if pairs is not None:
            fitted = replace(
                fitted, supported_pairs=updated_supported_pairs(pairs, increment, model.catalogue)
            )
    return with_users_of(fitted, data)


def with_users_of(fitted: FittedModel, data: Dataset) -> FittedModel:
    """Return the model with the dataset's users folded in, in place of those that it had."""
    model = fitted.model.with_users_of(data)
    if fitted.ranker:
        signal_set = fitted.ranker.feature_tables.value.signal_set
        model = replace(model, users=with_own_items(data, model, signal_set))
    if fitted.gives_reasons and data.settings.events.weight:
        model = replace(model, users=users_with_dislikes(model, data, fitted.min_liked_rating))
    return fitted.with_users(model.users)


def _with_updated_rankers(fitted: FittedModel, earlier: Entry, increment: Increment) -> FittedModel:
    """Put the earlier run's rankers, if it had any, over the model, with signals that are up to date."""
    for_users, for_baskets = load_ranking_models(earlier)
    if for_users is None and for_baskets is None:
        return fitted
    data = increment.data
    model = fitted.model
    with data.timer.step("ranker's signals") as step:
        totals = updated_totals(load_totals(earlier), increment)
        tables = data.backend.broadcast(feature_tables_of(totals, data, model.catalogue))
        step.sizes(edges=len(totals.follows.values) + len(totals.near.values))
    return replace(
        fitted,
        ranker=for_users and RankedScorer(model.scorer, tables, for_users),
        basket_ranker=for_baskets and RankedScorer(model.scorer, tables, for_baskets),
        ranker_totals=totals,
    )
