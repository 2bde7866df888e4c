"""A generated shop, with tastes, drifting trends, repeat purchases, features, and new users and items.

A *taste* is a category in a style, numbered category · styles + style. An item has one, and a user three.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.sample.visits import Stays, draw_stays, gathered_into_visits

_START = np.datetime64("2024-01-01", "us")
_DAYS = 182
_SECONDS_PER_DAY = 86_400
_CATEGORIES = ["Kitchen", "Garden", "Office", "Outdoors", "Toys", "Lighting", "Textiles", "Music"]
_NOUNS_PER_CATEGORY = 3
_NOUNS = [  # In the order of their categories.
    *("kettle", "teapot", "skillet", "trowel", "planter", "bird feeder", "notebook", "pen", "desk tray"),
    *("tent", "flask", "rucksack", "puzzle", "kite", "train set", "lamp", "lantern", "candle"),
    *("blanket", "cushion", "rug", "ukulele", "harmonica", "metronome"),
]
_STYLES = ["Rustic", "Modern", "Vintage", "Nordic", "Bright", "Classic"]
_COLOURS = ["red", "blue", "green", "grey", "yellow", "white", "black"]
_COUNTRIES = ["France", "Germany", "Japan", "Brazil", "Canada", "Kenya"]
_TASTE_COUNT = len(_CATEGORIES) * len(_STYLES)
_TASTE_SHARES = [0.5, 0.3, 0.2]  # How a user's events divide among their tastes.
_MIN_AGE = 18
_AGE_SPAN = 60

_NEW_SHARE = 0.03  # Of users and of items: those that are listed, but have no events.
_OUT_OF_STOCK_SHARE = 0.04  # Of items.
_TYPICAL_SHARE = 0.7  # Of users: those whose first taste follows from their age and country.
_BROWSING_SHARE = 0.45  # Of events: those whose item is drawn from the whole shop.
_REPEAT_SHARE = 0.1  # Of events: those that take the item of another event of the user's.
_OFF_SEASON_SHARE = 0.2  # Of events: those whose day ignores the item's season.
_SEASON_DAYS = 18  # The standard deviation of the other events' days around their item's peak.


class _Stream(IntEnum):
    """The independent streams of random numbers, so that each table can be generated without the others."""

    ITEM_TRAITS = 0
    ITEM_TABLE = 1
    USER_TRAITS = 2
    EVENTS = 3
    BLOCKED_PAIRS = 4


@dataclass(frozen=True)
class Shop:
    """The sizes of a generated shop, and its seed."""

    events: int = 60_000
    users: int = 2_000
    items: int = 800
    seed: int = 0
    visit: int = 0  # The mean number of events in a visit. With 0, a user's events are spread over the log.


class _ItemTraits(NamedTuple):
    """The hidden qualities of the items, from which events are drawn."""

    tastes: np.ndarray  # Sorted, so the items of one taste are a range.
    cumulative_appeal: np.ndarray  # Item i is drawn in proportion to the step from entry i to entry i + 1.
    peak_days: np.ndarray  # The day on which each item sells best.


class _UserTraits(NamedTuple):
    """The qualities of a range of users."""

    ages: np.ndarray
    countries: np.ndarray  # Indices into `_COUNTRIES`.
    tastes: np.ndarray  # users × 3, the strongest first.


def item_table(shop: Shop) -> pa.Table:
    """Generate the sample shop's table of items, with made-up titles, features, stock and markets.

    Each item has a hidden taste, which is a category in a style, numbered category · styles + style. Users
    choose items by taste, so the features that show it help a model.
    """
    random = np.random.default_rng([shop.seed, _Stream.ITEM_TABLE])
    tastes = _item_traits(shop).tastes
    categories, style_indices = np.divmod(tastes, len(_STYLES))
    styles = _words_at(_STYLES, style_indices)
    colours = _words_at(_COLOURS, random.integers(len(_COLOURS), size=shop.items))
    noun_in_category = random.integers(_NOUNS_PER_CATEGORY, size=shop.items)
    nouns = _words_at(_NOUNS, _NOUNS_PER_CATEGORY * categories + noun_in_category)
    prices = np.round(random.lognormal(2 + categories / 4, 0.4), 2)  # Later categories cost more.
    in_stock = random.random(shop.items) > _OUT_OF_STOCK_SHARE
    return pa.table(
        {
            "item": np.arange(shop.items),
            "title": pc.binary_join_element_wise(styles, colours, nouns, " "),
            "category": _words_at(_CATEGORIES, categories),
            "tags": pc.binary_join_element_wise(pc.utf8_lower(styles), colours, "|"),
            "price": prices,
            "in_stock": in_stock,
            "sold_in": _markets(tastes),
        }
    )


def user_table(shop: Shop, users: slice) -> pa.Table:
    """Generate the sample shop's table of users for this range of user ids."""
    traits = _user_traits(shop, users)
    return pa.table(
        {
            "user": np.arange(users.start, users.stop),
            "country": _words_at(_COUNTRIES, traits.countries),
            "age": traits.ages,
        }
    )


def event_table(shop: Shop, users: slice) -> pa.Table:
    """Generate the events of this range of user ids, which has its share of the shop's events.

    A taste is a category in a style. Each item has one, and each user has three that most of their items come
    from.
    """
    random = np.random.default_rng([shop.seed, _Stream.EVENTS, users.start])
    item_traits = _item_traits(shop)
    user_tastes = _user_traits(shop, users).tastes
    user_count = len(user_tastes)
    # Rounded in this way, the counts of all ranges add up to exactly `shop.events`.
    event_count = shop.events * users.stop // shop.users - shop.events * users.start // shop.users

    # Each user's relative number of events. A few users get zero, and so are new users.
    activity = random.lognormal(0, 1.1, user_count) * _draw_has_events(random, user_count)
    if shop.visit:
        stays = draw_stays(random, user_count, _DAYS)
    else:  # Most users are there from day 0, and none leaves.
        joining_days = np.maximum(random.uniform(-2 * _DAYS, _DAYS, user_count), 0)
        stays = Stays(joining_days, np.full(user_count, _DAYS))
    events_per_user = random.multinomial(event_count, activity / activity.sum())
    event_users = np.repeat(np.arange(user_count), events_per_user)

    # Which of its user's three tastes each event follows.
    taste_columns = random.choice(len(_TASTE_SHARES), event_count, p=_TASTE_SHARES)
    items = _draw_items(random, item_traits, user_tastes[event_users, taste_columns])
    items = _with_repeats(random, items, event_users)
    days = _draw_days(random, item_traits.peak_days[items], stays, event_users)
    if shop.visit:
        days = gathered_into_visits(random, days, event_users, shop.visit)
    times = pa.array(_START + (days * _SECONDS_PER_DAY).astype("timedelta64[s]"), pa.timestamp("us", "UTC"))
    devices = _draw_devices(random, item_traits.tastes[items])
    suits_user = (item_traits.tastes[items, None] == user_tastes[event_users]).any(axis=1)
    kinds = _draw_kinds(random, suits_user)
    return pa.table(
        {"user": event_users + users.start, "item": items, "time": times, "device": devices, "kind": kinds}
    )


def blocked_table(shop: Shop) -> pa.Table:
    """Generate pairs of a user and an item that they have asked not to be shown. Most are popular items."""
    random = np.random.default_rng([shop.seed, _Stream.BLOCKED_PAIRS])
    pair_count = shop.users
    tastes = random.integers(_TASTE_COUNT, size=pair_count)
    items = _draw_items(random, _item_traits(shop), tastes)
    users = random.integers(shop.users, size=pair_count)
    return pa.table({"user": users, "item": items})


def _item_traits(shop: Shop) -> _ItemTraits:
    """Draw each item's hidden taste, appeal and day of peak sales, which are the same at every call.

    A taste is a category in a style. The appeal is the item's relative chance of being chosen. It follows a
    power law, and is zero for a few items, which stay new.
    """
    random = np.random.default_rng([shop.seed, _Stream.ITEM_TRAITS])
    popularity_ranks = random.permutation(shop.items)
    # Adding 5 keeps the very top items from taking most of the events.
    appeal = (popularity_ranks + 5.0) ** -0.9 * _draw_has_events(random, shop.items)
    # Sorted, so that the items of one taste are a range.
    tastes = np.sort(random.integers(_TASTE_COUNT, size=shop.items))
    peak_days = random.uniform(0, _DAYS + 20, shop.items)  # Some items are still rising when the log ends.
    # In the cumulative appeal, item i spans element i to element i + 1.
    return _ItemTraits(tastes, np.append(0, np.cumsum(appeal)), peak_days)


def _user_traits(shop: Shop, users: slice) -> _UserTraits:
    """Draw the age, the country and the three tastes, strongest first, of each user in this range of ids.

    A taste is a category in a style, numbered category · styles + style. A typical user's first taste has the
    category of their age and the style of their country, so that a model can learn from those features.
    """
    random = np.random.default_rng([shop.seed, _Stream.USER_TRAITS, users.start])
    user_count = users.stop - users.start
    ages = random.integers(_MIN_AGE, _MIN_AGE + _AGE_SPAN, user_count)
    countries = random.integers(len(_COUNTRIES), size=user_count)
    tastes = random.integers(_TASTE_COUNT, size=(user_count, len(_TASTE_SHARES)))

    typical_categories = (ages - _MIN_AGE) * len(_CATEGORIES) // _AGE_SPAN
    typical_tastes = typical_categories * len(_STYLES) + countries
    is_typical = random.random(user_count) < _TYPICAL_SHARE
    tastes[is_typical, 0] = typical_tastes[is_typical]
    return _UserTraits(ages, countries, tastes)


def _markets(item_tastes: np.ndarray) -> pa.Array:
    """Limit every fifth item to two countries, as in "France|Germany". The others get null: everywhere.

    An item's taste, the number of its category and style, picks the two countries.
    """
    first_country = _words_at(_COUNTRIES, item_tastes % len(_COUNTRIES))
    second_country = _words_at(_COUNTRIES, (item_tastes + 1) % len(_COUNTRIES))
    is_limited = np.arange(len(item_tastes)) % 5 == 0
    return pc.if_else(is_limited, pc.binary_join_element_wise(first_country, second_country, "|"), None)


def _draw_items(random: np.random.Generator, traits: _ItemTraits, tastes: np.ndarray) -> np.ndarray:
    """Draw an item's index for each of `tastes`: mostly an item of that taste, or else any in the shop.

    A taste is a category in a style, and the items are sorted by it. An item's chance is in proportion to its
    appeal: a random point on the cumulative appeal falls in the span of one item.
    """
    first_items = np.searchsorted(traits.tastes, np.arange(_TASTE_COUNT + 1))
    bounds = traits.cumulative_appeal[first_items]  # Taste t spans bounds[t] to bounds[t + 1].
    low = bounds[tastes]
    high = bounds[tastes + 1]
    taste_has_no_items = low == high
    is_browsing = (random.random(len(tastes)) < _BROWSING_SHARE) | taste_has_no_items
    total_appeal = bounds[-1]
    points = random.uniform(np.where(is_browsing, 0, low), np.where(is_browsing, total_appeal, high))
    return np.searchsorted(traits.cumulative_appeal, points, side="right") - 1


def _with_repeats(random: np.random.Generator, items: np.ndarray, event_users: np.ndarray) -> np.ndarray:
    """Give some events the item of one of the three events before, if that event is the same user's.

    This gives the sample shop its repeat purchases. `items` and `event_users` have an element for each event,
    and are sorted by user.
    """
    event_count = len(items)
    earlier_events = np.maximum(np.arange(event_count) - random.integers(1, 4, event_count), 0)
    is_same_user = event_users[earlier_events] == event_users
    is_repeat = (random.random(event_count) < _REPEAT_SHARE) & is_same_user
    return np.where(is_repeat, items[earlier_events], items)


def _draw_days(
    random: np.random.Generator, peak_days: np.ndarray, stays: Stays, event_users: np.ndarray
) -> np.ndarray:
    """Draw each event's time, in days from the log's start: near its item's peak, or any in its user's stay.

    `peak_days` has, for each event, the day on which its item sells best.
    """
    first_days = stays.first_days[event_users]
    last_days = stays.last_days[event_users]
    days = random.normal(peak_days, _SEASON_DAYS)
    is_impossible = (days < first_days) | (days >= last_days)
    is_off_season = is_impossible | (random.random(len(days)) < _OFF_SEASON_SHARE)
    return np.where(is_off_season, random.uniform(first_days, last_days), days)


def _draw_devices(random: np.random.Generator, item_tastes: np.ndarray) -> pa.Array:
    """Draw each event's device. Half of the tastes sell mostly on a desktop, and the others on a phone.

    `item_tastes` has the number of the category and style of each event's item. The device is thus a context
    that a model can learn from.
    """
    phone_chances = np.where(item_tastes < _TASTE_COUNT / 2, 0.25, 0.75)
    is_on_phone = random.random(len(item_tastes)) < phone_chances
    return _words_at(["desktop", "phone"], is_on_phone.astype(int))


def _draw_kinds(random: np.random.Generator, suits_user: np.ndarray) -> pa.Array:
    """Draw each event's kind: a view, a cart or a purchase.

    `suits_user` says for each event whether its item is of a category and style that its user likes. Such an
    item is more often bought.
    """
    interest = random.random(len(suits_user)) + 0.3 * suits_user
    return _words_at(["view", "cart", "purchase"], np.digitize(interest, [0.7, 0.85]))


def _draw_has_events(random: np.random.Generator, count: int) -> np.ndarray:
    """Draw a mask of which of `count` users or items may have events. The few others stay new.

    The first always may, so that there is at least one.
    """
    is_first = np.arange(count) == 0
    return (random.random(count) > _NEW_SHARE) | is_first


def _words_at(words: list[str], indices: np.ndarray) -> pa.Array:
    """Return `words[i]` for each i of `indices`, as a column of text."""
    return pa.array(words).take(indices)
