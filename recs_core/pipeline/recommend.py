"""Recommend: from a fitted model and users' events to lists under the shop's rules. Every result is lazy."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import FloatType, IntegerType, StringType, StructType

from recs_core.columns import BASKET, CONTEXT, GROUP, GROUP_RANK, ITEM, RANK, SCORE, SIMILAR_ITEM, USER
from recs_core.dataset.baskets import basket_rows
from recs_core.dataset.packing import SMALL_BLOCK_ROWS, Packer
from recs_core.inputs.events import CheckedEvents
from recs_core.inputs.id_tables import with_ids
from recs_core.inputs.table import Table
from recs_core.numerics.arrow import sorted_unique
from recs_core.numerics.dislikes import disliked_items
from recs_core.numerics.events import Timeline
from recs_core.numerics.sharing import Shared
from recs_core.numerics.users import Users
from recs_core.pipeline.fitted import FittedModel
from recs_core.runs.user_tables import LISTS
from recs_core.spark.blocks import Blocks
from recs_core.storage.layout import NAMED_LISTS_PREFIX
from recs_core.tables.contexts import in_contexts, warn_of_unknown_values
from recs_core.tables.list_schema import list_schema
from recs_core.tables.lists import ListMaker
from recs_core.tables.named_lists import GroupedListMaker
from recs_core.tables.neighbours import item_ranges


def recommend(fitted: FittedModel, events: CheckedEvents | None = None) -> DataFrame:
    """Make a list for each user in `events`, or by default for each served user of the model's own fit.

    Users in `events` are folded in from those events alone. A served user is one whom no rule, such as
    `output.active_days`, has left without a list.
    """
    users = _served_users(fitted) if events is None else fold_in(fitted, events)
    return _lists(fitted.list_maker, users, _schema_of(fitted))


def list_tables(fitted: FittedModel) -> dict[str, DataFrame]:
    """Make `recommendations` and the table of each `[lists.NAME]`, for the model's served users."""
    users = _served_users(fitted)
    tables = {LISTS: recommend(fitted)}
    if fitted.ranker and fitted.settings.lists:
        # The pass that makes the main lists also finds the yardsticks by which the named ones are ranked.
        main_maker = fitted.list_maker
        main_lists, yardsticks = users.cache_parts(
            "lists", lambda block: main_maker.value.recommendations_and_yardsticks(block), part_count=2
        )
        tables[LISTS] = main_lists.to_rows(iter, _schema_of(fitted))
        users = users.zip_with(yardsticks, lambda block, by_user: replace(block, yardsticks=by_user))

    for name, named_list in fitted.settings.lists.items():
        schema = _schema_of(fitted)
        if named_list.per:
            schema = schema.add(GROUP, StringType()).add(GROUP_RANK, IntegerType())
        list_maker = fitted.backend.broadcast(fitted.named_list_maker(name))
        tables[NAMED_LISTS_PREFIX + name] = _lists(list_maker, users, schema)
    return tables


def fold_in(fitted: FittedModel, events: CheckedEvents) -> Blocks[Users]:
    """Compute the model's state of any users from these events alone, numbered by the model's item index.

    A user whom the model knows keeps their features, their markets and the items that are excluded for them.
    """
    # The events' ages count back from the latest event, whether the fit saw it or it is one of these.
    timeline = Timeline.of(fitted.period, max(fitted.latest, events.latest), fitted.settings.events)
    packer = fitted.backend.broadcast(Packer.of(fitted.model.catalogue, timeline, fitted.settings))
    list_maker = fitted.list_maker
    gives_reasons = fitted.gives_reasons
    min_rating = fitted.min_liked_rating

    def fold_in_block(block: tuple[Users, pa.Table]) -> Users:
        """Pack one block's rows of events, and compute their users' state with the model held fixed."""
        known_users, rows = block
        users, packed_events = packer.value.pack_events_of(known_users, rows)
        if gives_reasons:
            users = replace(users, disliked=disliked_items(packed_events, min_rating))
        return list_maker.value.scorer.fold_in(users, packed_events)

    # Convert the user ids to the model's type, so that each hashes to the block that has that user.
    table = with_ids(Table("events", events.usable), USER, USER, fitted.ids.types[USER])
    # An item whose id cannot have the model's type is unknown to the model, and so is left out.
    table = with_ids(table, ITEM, ITEM, fitted.ids.types[ITEM], strict=False)
    return _beside_known_users(fitted, table.frame).map(fold_in_block)


def recommend_for_ids(fitted: FittedModel, user_ids: DataFrame) -> DataFrame:
    """Make a list for each `user`, from the state that the model holds. An unknown user gets the fallback.

    The fallback is the list for a visitor of whom nothing is known.
    """
    return _lists(fitted.list_maker, find_users(fitted, user_ids), _schema_of(fitted))


def recommend_in_contexts(fitted: FittedModel, requests: DataFrame) -> DataFrame:
    """Make a list for each row of `user` and `context`, and a default one for each other user."""
    warn_of_unknown_values(requests, fitted.model.contexts)
    default_context = fitted.model.default_context
    # Pair each block of users with its requests. `no_users` stands in for a block that the log left empty.
    blocks = fitted.model.users.with_rows(requests, USER, fitted.no_users)
    # A row for each request, and one in the default context for each served user who has no request.
    users = blocks.map(lambda block: in_contexts(*block, default_context))
    schema = _schema_of(fitted).add(CONTEXT, requests.schema[CONTEXT].dataType)
    return _lists(fitted.list_maker, users, schema)


def recommend_for_baskets(fitted: FittedModel, baskets: DataFrame) -> DataFrame:
    """Make a list for each basket, as for a new user who has just chosen its items."""
    backend = fitted.backend
    now = fitted.period.start  # Nothing decays from this time on.
    # Each basket becomes a user with the basket's id, whose events are its items.
    rows = basket_rows(baskets, fitted.ids, fitted.settings, now)
    timeline = Timeline(fitted.period, now, fitted.settings.events.repeats, merges_equal_rows=True)
    # The caller's own ids of baskets are taken as they are written.
    packer = backend.broadcast(
        replace(Packer.of(fitted.model.catalogue, timeline, fitted.settings), exact_users=True)
    )
    list_maker = fitted.basket_list_maker

    def fold_in_block(block: pa.Table) -> Users:
        """Pack one block of baskets as users, and compute their state with the model held fixed."""
        packed = packer.value.pack(block)
        return list_maker.value.scorer.fold_in_baskets(packed.users, packed.events)

    blocks = Blocks.from_rows(backend, rows, USER, backend.block_count(baskets.count(), SMALL_BLOCK_ROWS))
    schema = list_schema(fitted.scorer, fitted.ids.types | {USER: rows.schema[USER].dataType})
    return _lists(list_maker, blocks.map(fold_in_block), schema).withColumnRenamed(USER, BASKET)


def score_pairs(fitted: FittedModel, pairs: DataFrame) -> DataFrame:
    """Add a `score` to each row of `user` and `item`."""
    list_maker = fitted.list_maker
    types = fitted.ids.types
    schema = StructType().add(USER, types[USER]).add(ITEM, types[ITEM]).add(SCORE, FloatType())
    return _beside_known_users(fitted, pairs).to_rows(
        lambda block: list_maker.value.pair_scores(*block), schema
    )


def similar_items(fitted: FittedModel) -> DataFrame:
    """List each item's most similar items by the model, as rows of item, similar item, rank and score."""
    list_maker = fitted.list_maker
    item_type = fitted.ids.types[ITEM]
    schema = StructType().add(ITEM, item_type).add(SIMILAR_ITEM, item_type)
    schema = schema.add(RANK, IntegerType()).add(SCORE, FloatType())
    # Blocks of item indices, which share the catalogue among Spark's tasks.
    items = item_ranges(fitted.backend, len(fitted.model.catalogue))
    return items.to_rows(lambda indices: list_maker.value.similar_items(indices), schema)


def fallback(fitted: FittedModel) -> pa.Table:
    """Make the list for an unknown visitor, and one for such a visitor in each market, on the driver."""
    return fitted.list_maker.value.fallback(fitted.model.catalogue.market_names)


def find_users(fitted: FittedModel, user_ids: DataFrame) -> Blocks[Users]:
    """Look up the model's state of each `user`. An unknown user gets an empty state."""

    def look_up(block: tuple[Users, pa.Table]) -> Users:
        """Return the model's state of each distinct user in the rows that were sent to this block."""
        known_users, rows = block
        return known_users.find(sorted_unique(rows[USER]))

    return _beside_known_users(fitted, user_ids).map(look_up)


def _beside_known_users(fitted: FittedModel, rows: DataFrame) -> Blocks[tuple[Users, pa.Table]]:
    """Send each row to the model's block for its `user`. Blocks that get no row are never opened.

    Each resulting block is a pair: the model's users there, or `no_users` if it has none, and the rows.
    """
    return fitted.model.users.only_blocks_of(rows, USER).with_rows(rows, USER, fitted.no_users)


def _served_users(fitted: FittedModel) -> Blocks[Users]:
    return fitted.model.users.map(lambda block: block.take(np.flatnonzero(block.served)))


def _schema_of(fitted: FittedModel) -> StructType:
    """Return the schema of the model's lists for users."""
    return list_schema(fitted.scorer, fitted.ids.types, has_arms=fitted.settings.experiment is not None)


def _lists(
    list_maker: Shared[ListMaker | GroupedListMaker], users: Blocks[Users], schema: StructType
) -> DataFrame:
    """Make each block's lists on the workers, under the shop's rules, as a DataFrame with this `schema`."""
    return users.to_rows(lambda block: list_maker.value.recommendations(block), schema)
