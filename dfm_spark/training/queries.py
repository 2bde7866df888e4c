"""The Spark steps that turn a dataset into what DFM trains on: a feature space, and each user's queries."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dfm_spark.kernels.features import FeatureSpace, build_feature_space
from dfm_spark.kernels.queries import build_queries, latest_sessions
from dfm_spark.training.machine import UserBlock
from recs_core import limits
from recs_core.config.dfm import DfmSettings
from recs_core.dataset.dataset import Dataset
from recs_core.errors import InputError, suggestion
from recs_core.numerics.arrow import ids_as_text, sorted_unique
from recs_core.numerics.events import EventBlock
from recs_core.numerics.users import Users
from recs_core.spark.blocks import Blocks

_MAX_SUGGESTED_VALUES = 50


class _EventValues(NamedTuple):
    """The values that occur in some events."""

    contexts: dict[str, pa.Array]  # The distinct values of each context column.
    lowest_weight: float
    highest_weight: float


def features_and_rating_range(data: Dataset) -> tuple[FeatureSpace, tuple[float, float]]:
    """Number the shared features, and find the lowest and the highest rating. Ranking ignores the latter."""
    settings = data.settings.dfm
    needs_event_values = bool(data.settings.events.named_contexts) or settings.objective == "rating"
    values = (
        _collect_event_values(data)
        if needs_event_values
        else _EventValues({}, lowest_weight=0.0, highest_weight=0.0)
    )
    _check_contexts(values.contexts, settings)
    return feature_space(data, values.contexts), (values.lowest_weight, values.highest_weight)


def feature_space(data: Dataset, contexts: dict[str, pa.Array]) -> FeatureSpace:
    """Number the shared features of the dataset's users and items, and these values of each context."""
    settings = data.settings.dfm
    # With sessions, each item is also a shared feature: "this item is in the session".
    session_items = ids_as_text(data.catalogue.ids) if settings.session else None
    return build_feature_space(
        data.user_profiles, data.item_profiles, contexts, session_items, settings.side_weight
    )


def cache_queries(data: Dataset, space: FeatureSpace, rating_range: tuple[float, float]) -> Blocks[UserBlock]:
    """Group each block's events into queries, and cache them, since every step of training reads them.

    `space` numbers the shared features. Each block gets a seed of its own for its random draws.
    `rating_range` is the lowest and the highest rating, which the ranking objective ignores.
    """
    settings = data.settings.dfm
    seed = data.settings.seed
    space_broadcast = data.backend.broadcast(space)

    def to_user_block(numbered: tuple[int, tuple[Users, EventBlock]]) -> UserBlock:
        block_number, (users, events) = numbered
        queries = build_queries(events, users.profiles, space_broadcast.value, settings, rating_range)
        return UserBlock(seed + block_number, queries)

    return data.users.zip(data.events).numbered().map(to_user_block).cache("queries by user")


def cache_sessions(data: Dataset) -> Blocks[np.ndarray]:
    """Find each user's latest items, which are the session of their next list."""
    settings = data.settings.dfm
    return data.events.map(lambda events: latest_sessions(events, settings)).cache("sessions").computed()


def _collect_event_values(data: Dataset) -> _EventValues:
    """Find each context's distinct values, and the lowest and highest event weight, in one pass.

    Each value becomes a shared feature. For a model of ratings, the weights are the ratings.
    """
    context_names = list(data.settings.events.named_contexts)

    def values_in(events: EventBlock) -> _EventValues:
        max_values = limits.CONTEXT_VALUES.most + 1  # Enough to show that a context is over its limit.
        columns = zip(context_names, events.contexts, strict=True)
        return _EventValues(
            contexts={name: column.dictionary[:max_values] for name, column in columns},
            lowest_weight=float(events.weights.min(initial=np.inf)),
            highest_weight=float(events.weights.max(initial=-np.inf)),
        )

    blocks = data.events.map(values_in).collect()
    contexts = {
        name: sorted_unique(pa.chunked_array([block.contexts[name] for block in blocks]))
        for name in context_names
    }
    return _EventValues(
        contexts,
        lowest_weight=min(block.lowest_weight for block in blocks),
        highest_weight=max(block.highest_weight for block in blocks),
    )


def _check_contexts(contexts: dict[str, pa.Array], settings: DfmSettings) -> None:
    """Refuse a context with too many values, and a value in `dfm.context` that no event has."""
    for name, default_value in settings.default_context(contexts).items():
        limits.CONTEXT_VALUES.check(len(contexts[name]), f"The context {name!r}")
        if default_value is None:
            continue
        values = contexts[name].to_pylist()
        if default_value not in values:
            hint = suggestion(default_value, values[:_MAX_SUGGESTED_VALUES])
            raise InputError(f"No event has the dfm.context.{name} {default_value!r}. {hint}")
