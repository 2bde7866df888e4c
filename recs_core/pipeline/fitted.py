"""The result of fit: a model together with all that the pipeline has added to it."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from recs_core.columns import BECAUSE, USER
from recs_core.config.periods import Period
from recs_core.config.settings import Settings
from recs_core.dataset.dataset import Dataset
from recs_core.inputs.id_tables import IdColumns
from recs_core.model import Model
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.ranker.scorer import RankedScorer, scorer_for_visits
from recs_core.ranker.totals import RankerTotals
from recs_core.rules.rule import FittedItems
from recs_core.scorer import Scorer
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import Blocks
from recs_core.spark.broadcast import Broadcast
from recs_core.tables.lists import ListMaker
from recs_core.tables.named_lists import GroupedListMaker
from recs_core.tables.neighbours import find_neighbours


@dataclass(frozen=True)
class FittedModel:
    """Everything that recommend needs, and so everything that a saved model holds."""

    model: Model
    settings: Settings
    period: Period
    latest: int  # The time of the latest event that it was fitted on.
    ids: IdColumns
    # It orders by the learned function or by a rule of thumb. None if the lists come from the fixed blend.
    ranker: RankedScorer | None = None
    ranker_report: dict[str, Any] | None = None  # The manifest's `ranker`: what orders the lists, and why.
    basket_ranker: RankedScorer | None = None
    ranker_totals: RankerTotals | None = None  # What either ranker's signals were made from, for an update.
    bought_together: pa.Table | None = None
    # items × items: the pairs that similar items and reasons may show by behaviour. None allows all.
    supported_pairs: Csr | None = None
    min_liked_rating: float | None = None  # A lower weight is a dislike. None if the weights are not ratings.
    # Similar items by their count. Copies with other rules share it, which saves each a Spark job.
    neighbours_cache: dict[int, Csr] = field(default_factory=dict)

    @staticmethod
    def of(model: Model, data: Dataset) -> "FittedModel":
        """Wrap a model that was fitted on `data`, with no ranker."""
        return FittedModel(model, data.settings, data.period, data.latest, data.ids)

    @property
    def backend(self) -> Backend:
        return self.model.users.backend

    @property
    def scorer(self) -> Scorer:
        """The scorer that orders users' lists."""
        return self.ranker or self.model.scorer

    @property
    def gives_reasons(self) -> bool:
        """Whether the lists have the column `because`."""
        return BECAUSE in self.scorer.details

    @property
    def no_users(self) -> Users:
        """A block without users, which stands in for a block that the log left empty.

        It has the model's types of ids and of per-user arrays, so it also shows the schema of `model/users`.
        """
        users = self.model.catalogue.blank_users(self.ids.array(USER, []))
        return replace(users, vectors=self.scorer.empty_user_vectors())

    @cached_property
    def list_maker(self) -> Broadcast[ListMaker]:
        """The scorer under the shop's rules, sent to the workers on first use."""
        return self.backend.broadcast(self._list_maker(self.scorer))

    @cached_property
    def basket_list_maker(self) -> Broadcast[ListMaker]:
        """The scorer for baskets under the shop's rules, sent to the workers on first use."""
        scorer = self.basket_ranker or scorer_for_visits(self.model.scorer, self.ranker, self.ranker_report)
        # A basket's id is no user's, so it is in no control group.
        return self.backend.broadcast(replace(self._list_maker(scorer), experiment=None))

    def named_list_maker(self, name: str) -> ListMaker | GroupedListMaker:
        """Put the scorer under the shop's rules, and under the filter and the length of `[lists.NAME]`."""
        named_list = self.settings.lists[name]
        catalogue = self.model.catalogue
        overall = self._list_maker(self.scorer, catalogue.on_list(name))
        list_maker = overall.constrained(top_n=self.settings.top_n_of(name))
        if named_list.per is None:
            return list_maker
        if named_list.per == self.settings.value("items.category"):  # Each list is then of one category.
            list_maker = list_maker.constrained(category_cap=0)
        return GroupedListMaker.of(overall, list_maker, catalogue.list_groups[name], named_list.groups)

    def with_users(self, users: Blocks[Users]) -> "FittedModel":
        """Return a copy whose model holds this state of its users."""
        return replace(self, model=replace(self.model, users=users))

    def with_blend(self, settings: Settings, data: Dataset) -> "FittedModel":
        """Apply the fixed blend's weights, which need no new fit. A ranked model is left as it is."""
        if self.ranker:
            return self
        # Other weights give other similar items, so the cached ones are dropped.
        return replace(self, model=self.model.with_blend(settings, data), neighbours_cache={})

    def _list_maker(self, scorer: Scorer, narrowed: Catalogue | None = None) -> ListMaker:
        """Put a scorer together with the shop's rules. A `narrowed` catalogue has fewer eligible items."""
        neighbours = partial(find_neighbours, self.model, self.neighbours_cache)
        items = FittedItems(narrowed or self.model.catalogue, self.model.trend, neighbours)
        return ListMaker.of(scorer, items, self.settings, self.supported_pairs)
