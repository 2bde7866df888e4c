"""The Spark steps that turn a dataset into what DFM trains on: a feature space, and each user's queries."""

import numpy as np
import pyarrow as pa

from dfm_spark.kernels.features import FeatureSpace, feature_space
from dfm_spark.kernels.queries import latest_items, queries_of
from dfm_spark.machine import UserBlock
from recs_core import limits
from recs_core.config.dfm import DfmSettings
from recs_core.dataset.dataset import Dataset
from recs_core.errors import InputError, suggestion
from recs_core.numerics.arrow import sorted_unique
from recs_core.numerics.events import EventBlock
from recs_core.numerics.users import Users
from recs_core.spark.blocks import Blocks


def queries_and_sessions(
    data: Dataset, dfm: DfmSettings, space: FeatureSpace, ratings: tuple[float, float]
) -> tuple[Blocks[UserBlock], Blocks[np.ndarray]]:
    features, seed = data.backend.broadcast(space), data.settings.seed

    def queries(numbered: tuple[int, tuple[Users, EventBlock]]) -> UserBlock:
        number, (users, events) = numbered
        return UserBlock(seed + number, queries_of(events, users.profiles, features.value, dfm, ratings))

    blocks = data.users.zip(data.events).numbered().map(queries).cache("queries by user")
    return blocks, data.events.map(lambda events: latest_items(events, dfm)).cache("sessions")


def features_and_ratings(data: Dataset, dfm: DfmSettings) -> tuple[FeatureSpace, tuple[float, float]]:
    """Number the shared features, and find the lowest and the highest rating."""

    def look(block: EventBlock) -> tuple[list[pa.Array], float, float]:
        values = [column.dictionary[: limits.CONTEXT_VALUES.most + 1] for column in block.contexts]
        return values, float(block.weights.min(initial=np.inf)), float(block.weights.max(initial=-np.inf))

    names, contexts, ratings = data.settings.events.named_contexts, {}, (0.0, 0.0)
    if names or dfm.objective == "rating":
        found, lows, highs = zip(*data.events.map(look).collect(), strict=True)
        contexts = {
            name: sorted_unique(pa.chunked_array([x[n] for x in found])) for n, name in enumerate(names)
        }
        ratings = min(lows), max(highs)
    for name, value in dfm.default_context(contexts).items():
        limits.CONTEXT_VALUES.check(len(contexts[name]), f"The context {name!r}")
        if value is not None and value not in (known := contexts[name].to_pylist()):
            raise InputError(
                f"No event has the dfm.context.{name} {value!r}. {suggestion(value, known[:50])}"
            )
    session_items = data.catalogue.ids.cast(pa.string()) if dfm.session else None
    return feature_space(
        data.user_profiles, data.item_profiles, contexts, session_items, dfm.side_weight
    ), ratings
