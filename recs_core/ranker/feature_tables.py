"""What the ranker knows besides the model's scores, of items and of users."""

from dataclasses import replace

from recs_core.config.periods import DAY
from recs_core.dataset.dataset import Dataset
from recs_core.dataset.hold_outs import learning_horizon
from recs_core.model import Model
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.events import EventBlock
from recs_core.numerics.users import Users
from recs_core.ranker.kernels import items, visits
from recs_core.ranker.kernels.signal_set import SignalSet
from recs_core.ranker.kernels.tables import FeatureTables
from recs_core.ranker.totals import RankerTotals
from recs_core.spark.blocks import Blocks


def signal_set_of(data: Dataset) -> SignalSet:
    """Choose a log's time scales and kinds of event, which both rankers and all splits share."""
    return SignalSet.for_horizon(learning_horizon(data, data.settings.ranker.horizon_days) / DAY, data.kinds)


def feature_tables_of(totals: RankerTotals, data: Dataset, catalogue: Catalogue) -> FeatureTables:
    """Make the items' signals from their `totals`, which are numbered as the model's `catalogue` is.

    The group "trend" has all signals that the log gives an item, such as its popularity and its age. The
    tables also have the graphs of which items come after an item's visits, and in or before them; and each
    item's feature vector, for its likeness to a user's items.
    """
    trends = items.item_signals(totals.sums, totals.extremes, totals.signal_set)
    if data.settings.value("items.published"):
        trends["freshness"] = items.freshness(catalogue, data.latest, totals.signal_set)
    signals = {f"trend.{name}": values for name, values in trends.items()}
    # `catalogue.numbers` has the items table's columns that `ranker.signals` names.
    for name, values in zip(data.settings.ranker.signals, catalogue.numbers.T, strict=True):
        signals[f"columns.{name}"] = items.as_quantiles(values)
    features = items.feature_rows(data.item_profiles, catalogue.profiles)
    return FeatureTables.of(signals, totals.follows, totals.near, features)


def with_own_items(data: Dataset, model: Model, signal_set: SignalSet) -> Blocks[Users]:
    """Return the model's users, each with how often and how lately they had each of their items."""

    def add_own_items(users: Users, events: EventBlock) -> Users:
        return replace(users, own_items=visits.own_items(events, signal_set.kinds))

    return model.users.zip_with(data.events_in(model.catalogue.index), add_own_items)
