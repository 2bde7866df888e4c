"""One run, ready to make lists. Nothing in it changes, so any number of threads may use it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import pyarrow as pa

from recs_core.columns import CONTEXT, ITEM, RANK, SCORE
from recs_core.config.loading import validate_settings
from recs_core.config.periods import parse_iso_time, requested_period
from recs_core.errors import InputError
from recs_core.local.ids import as_texts, id_keys
from recs_core.local.rows_by_user import RowsByUser
from recs_core.local.run_folder import RunFolder
from recs_core.local.visits import after_earlier_events, as_basket
from recs_core.numerics.arrow import as_vector
from recs_core.numerics.events import EventBlock, Timeline
from recs_core.numerics.item_index import NO_ITEM
from recs_core.numerics.markets import market_bits
from recs_core.numerics.sharing import Held
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.pipeline.shared_tables import catalogue_from_table, users_from_table
from recs_core.ranker.scorer import scorer_for_visits
from recs_core.ranker.storing import load_rankers
from recs_core.rules.rule import FittedItems
from recs_core.runs.stored_items import StoredItems
from recs_core.scorer import Scorer
from recs_core.tables.lists import ListMaker
from recs_core.tables.similar_items import neighbour_rows

# Each model's module with `load_locally`. The models build on this package, so they are imported by name.
_LOADERS = {"fire": "fire_spark.stored_filters", "dfm": "dfm_spark.stored_factors"}
_COLUMNS = [ITEM, RANK, SCORE]


class LoadedRun:
    """The model by item is in memory. The users' state, events and published lists are mapped from disk."""

    def __init__(self, run: RunFolder) -> None:
        """Read a run that a job published with `output.save_model`."""
        _require_a_model(run)
        self.run = run
        stored = _stored_items(run)
        self._settings = stored.settings
        self._catalogue = stored.catalogue
        period = requested_period(run.manifest["period"], self._settings)
        assert period is not None
        latest = parse_iso_time(run.manifest["fitted_until"])
        self._timeline = Timeline(period, latest, self._settings.events.repeats, merges_equal_rows=False)
        self._item_indices = {key: index for index, key in enumerate(self._item_keys(self._catalogue.ids))}

        exactly = self._settings.events.matches_exactly("user")
        self._published = RowsByUser(run, "recommendations", exactly)
        self._states = RowsByUser(run, "model/users", exactly)
        self._events = RowsByUser(run, "model/events", exactly)

        blocks = (users_from_table(rows, len(self._catalogue)) for rows in self._states.batches())
        model, self._neighbourhood = import_module(_LOADERS[run.manifest["model"]]).load_locally(
            stored, blocks
        )
        rankers = load_rankers(run, model, Held)
        ranker, basket_ranker = (ranker and replace(ranker, has_details=False) for ranker in rankers)
        self._users_scorer = ranker or model
        self._baskets_scorer = basket_ranker or scorer_for_visits(model, ranker, run.manifest.get("ranker"))
        self._list_maker = _list_maker(model, stored)

    def recommend(self, user: Any, recent: Sequence[Any], top_n: int | None, market: str | None) -> pa.Table:
        """Answer `LocalRecommender.recommend`, whose arguments have been checked."""
        user_id = as_texts([None if user == "" else user])
        top_n = top_n or self._settings.output.top_n
        items = np.array(
            [self._item_indices.get(key, NO_ITEM) for key in self._item_keys(as_texts(recent))], np.int32
        )
        has_new_events = bool((items != NO_ITEM).any())
        if not has_new_events and market is None:
            published = self._published_list(user_id, top_n)
            if len(published) > 0:
                return published

        visitor = self._visitor(user_id, market)
        scorer = self._users_scorer
        if has_new_events:
            visitor, scorer = self._folded_in(visitor, items)
        list_maker = replace(self._list_maker, scorer=scorer).constrained(top_n=top_n)
        return pa.Table.from_batches(list(list_maker.recommendations(visitor))).select(_COLUMNS)

    def warm_up(self) -> None:
        """Make a list of each kind, so that no visitor waits while the kernels are loaded or compiled."""
        item = self._catalogue.ids[0].as_py()
        known_user = next(self._events.batches())["user"][0].as_py()
        for user in (None, known_user):
            self.recommend(user, [item], top_n=None, market=None)
        self.recommend(None, [], top_n=None, market=None)

    def _published_list(self, user_id: pa.Array, top_n: int) -> pa.Table:
        """Return the first `top_n` places of the user's published list, or no rows if it cannot answer.

        It cannot if it is too short, if it is by context, or if the user has none.
        """
        output = self._settings.output
        rows = self._published.find(user_id)
        # A list that was cut would lose its slots for new items, which are its last places.
        can_be_cut_to_top_n = top_n == output.top_n or (top_n < output.top_n and not output.new_item_slots)
        is_by_context = CONTEXT in rows.column_names
        length = top_n if can_be_cut_to_top_n and not is_by_context else 0
        return rows.select(_COLUMNS).sort_by(RANK).slice(0, length)

    def _visitor(self, user_id: pa.Array, market: str | None) -> Users:
        """Return the user's stored state, or an empty one. A `market` replaces the user's own."""
        rows = self._states.find(user_id)
        visitor = users_from_table(rows, len(self._catalogue)) if len(rows) else self._stranger
        visitor = replace(visitor, ids=user_id, neighbourhood=self._neighbourhood)
        if market is None:
            return visitor
        markets = pa.chunked_array([pa.ListArray.from_arrays([0, 1], as_texts([market]))])
        return replace(visitor, markets=market_bits(markets, self._catalogue.market_names))

    @cached_property
    def _stranger(self) -> Users:
        """A visitor of whom nothing is known, who may get the items of any market."""
        stranger = self._users_scorer.unknown_users(1, len(self._catalogue))
        return replace(stranger, markets=self._catalogue.blank_users(stranger.ids).markets)

    def _folded_in(self, visitor: Users, items: np.ndarray) -> tuple[Users, Scorer]:
        """Compute the visitor's state after these items, and return it with the scorer that it is for."""
        item_count = len(self._catalogue)
        earlier = self._events.find(visitor.ids)
        is_known = len(earlier) > 0
        if is_known:
            events = after_earlier_events(items, earlier, visitor.ids, item_count, self._timeline)
        else:
            events = as_basket(items, visitor.ids, item_count, self._timeline)
        visitor = self._under_rules(visitor, events)

        # The control group gets the fallback's order, which is that of the users' scorer.
        if is_known or self._list_maker.in_control_group(visitor).any():
            return self._users_scorer.fold_in(visitor, events), self._users_scorer
        return self._baskets_scorer.fold_in_baskets(visitor, events), self._baskets_scorer

    def _under_rules(self, visitor: Users, events: EventBlock) -> Users:
        """Add to the visitor what the rules make of their events, such as the items that are now seen."""
        for rule in self._list_maker.rules:
            visitor = rule.on_users(visitor, events, pa.table({}), self._catalogue)
        return visitor

    def _item_keys(self, ids: pa.Array) -> list[str]:
        return id_keys(ids, self._settings.events.matches_exactly(ITEM)).to_pylist()


def _require_a_model(run: RunFolder) -> None:
    """Refuse a run that lacks what a list for a visit is made from."""
    if run.manifest.get("model") not in _LOADERS:
        raise InputError(f"{run.path} is no run of FIRE or DFM.")
    if "model/events" not in run.manifest["rows"]:
        raise InputError(f"{run.path} lacks its users' events. Run the job with output.save_model = true.")


def _stored_items(run: RunFolder) -> StoredItems:
    """Read the parts of the model that FIRE and DFM share."""
    items = run.read("model/items")
    catalogue = catalogue_from_table(items, run.manifest["markets"])
    settings = validate_settings(run.manifest["settings"])
    return StoredItems(run, settings, items, catalogue, as_vector(items["trend"]))


def _list_maker(model: Scorer, stored: StoredItems) -> ListMaker:
    """Put the model under the run's rules. No reason is shown, so the supported pairs are not needed."""
    catalogue = stored.catalogue

    def neighbours(count: int) -> Csr:
        return neighbour_rows(model, np.arange(len(catalogue)), catalogue.constraints(stored.trend, count))

    return ListMaker.of(model, FittedItems(catalogue, stored.trend, neighbours), stored.settings, None)
