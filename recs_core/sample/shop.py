"""A generated shop, with tastes, drifting trends, repeat purchases, features and newcomers on both sides."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_START = np.datetime64("2024-01-01", "us")
_DAYS = 182
_SECONDS_A_DAY = 86_400
_CATEGORIES = ["Kitchen", "Garden", "Office", "Outdoors", "Toys", "Lighting", "Textiles", "Music"]
_NOUNS = [
    *("kettle", "teapot", "skillet", "trowel", "planter", "bird feeder", "notebook", "pen", "desk tray"),
    *("tent", "flask", "rucksack", "puzzle", "kite", "train set", "lamp", "lantern", "candle"),
    *("blanket", "cushion", "rug", "ukulele", "harmonica", "metronome"),
]
_STYLES = ["Rustic", "Modern", "Vintage", "Nordic", "Bright", "Classic"]
_COLOURS = ["red", "blue", "green", "grey", "yellow", "white", "black"]
_COUNTRIES = ["France", "Germany", "Japan", "Brazil", "Canada", "Kenya"]
_TASTES = len(_CATEGORIES) * len(_STYLES)
_NEW_SHARE = 0.03  # Of users and of items: listed, but without events.


@dataclass(frozen=True)
class Shop:
    """The sizes of a generated shop, and its seed."""

    events: int = 60_000
    users: int = 2_000
    items: int = 800
    seed: int = 0


@dataclass(frozen=True)
class _Stock:
    """The hidden qualities of the items, from which events are drawn."""

    tastes: np.ndarray  # Sorted, so the items of one taste are a range.
    cumulative_appeal: np.ndarray
    peak_days: np.ndarray


def item_table(shop: Shop) -> pa.Table:
    random, tastes = np.random.default_rng([shop.seed, 1]), _stock(shop).tastes
    category, style = np.divmod(tastes, len(_STYLES))
    styles, colours = _pick(_STYLES, style), _pick(_COLOURS, random.integers(len(_COLOURS), size=shop.items))
    nouns = _pick(_NOUNS, 3 * category + random.integers(3, size=shop.items))
    first, second = (_pick(_COUNTRIES, (tastes + step) % len(_COUNTRIES)) for step in (0, 1))
    sold_in = pc.if_else(
        np.arange(shop.items) % 5 == 0, pc.binary_join_element_wise(first, second, "|"), None
    )
    return pa.table(
        {
            "item": np.arange(shop.items),
            "title": pc.binary_join_element_wise(styles, colours, nouns, " "),
            "category": _pick(_CATEGORIES, category),
            "tags": pc.binary_join_element_wise(pc.utf8_lower(styles), colours, "|"),
            "price": np.round(random.lognormal(2 + category / 4, 0.4), 2),
            "in_stock": random.random(shop.items) > 0.04,
            "sold_in": sold_in,
        }
    )


def user_table(shop: Shop, users: slice) -> pa.Table:
    ages, countries, _ = _people(shop, users)
    return pa.table(
        {"user": np.arange(users.start, users.stop), "country": _pick(_COUNTRIES, countries), "age": ages}
    )


def event_table(shop: Shop, users: slice) -> pa.Table:
    """Draw these users' share of the events."""
    random, stock = np.random.default_rng([shop.seed, 3, users.start]), _stock(shop)
    count = shop.events * users.stop // shop.users - shop.events * users.start // shop.users
    *_, tastes = _people(shop, users)
    activity = random.lognormal(0, 1.1, len(tastes)) * _is_established(random, len(tastes))
    joined = np.maximum(random.uniform(-2 * _DAYS, _DAYS, len(tastes)), 0)
    owners = np.repeat(np.arange(len(tastes)), random.multinomial(count, activity / activity.sum()))

    items = _choose_items(random, stock, tastes[owners, random.choice(3, count, p=[0.5, 0.3, 0.2])])
    earlier = np.maximum(np.arange(count) - random.integers(1, 4, count), 0)
    buys_again = (random.random(count) < 0.1) & (owners[earlier] == owners)
    items = np.where(buys_again, items[earlier], items)

    days = random.normal(stock.peak_days[items], 18)
    off_season = (days < joined[owners]) | (days >= _DAYS) | (random.random(count) < 0.2)
    days = np.where(off_season, random.uniform(joined[owners], _DAYS), days)
    times = _START + (days * _SECONDS_A_DAY).astype("timedelta64[s]")
    on_phone = random.random(count) < np.where(stock.tastes[items] < _TASTES / 2, 0.25, 0.75)
    suits = (stock.tastes[items, None] == tastes[owners]).any(axis=1)
    kinds = np.digitize(random.random(count) + 0.3 * suits, [0.7, 0.85])
    return pa.table(
        {
            "user": owners + users.start,
            "item": items,
            "time": pa.array(times, pa.timestamp("us", "UTC")),
            "device": _pick(["desktop", "phone"], on_phone.astype(int)),
            "kind": _pick(["view", "cart", "purchase"], kinds),
        }
    )


def blocked_table(shop: Shop) -> pa.Table:
    """Draw pairs of a user and a much-seen item that they have asked not to be shown."""
    random, count = np.random.default_rng([shop.seed, 4]), shop.users
    items = _choose_items(random, _stock(shop), random.integers(_TASTES, size=count))
    return pa.table({"user": random.integers(shop.users, size=count), "item": items})


def _stock(shop: Shop) -> _Stock:
    random = np.random.default_rng([shop.seed, 0])
    appeal = (random.permutation(shop.items) + 5.0) ** -0.9 * _is_established(random, shop.items)
    tastes = np.sort(random.integers(_TASTES, size=shop.items))
    return _Stock(tastes, np.append(0, np.cumsum(appeal)), random.uniform(0, _DAYS + 20, shop.items))


def _people(shop: Shop, users: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw ages, countries and three tastes each. The first taste mostly follows age and country."""
    random, count = np.random.default_rng([shop.seed, 2, users.start]), users.stop - users.start
    ages, countries = random.integers(18, 78, count), random.integers(len(_COUNTRIES), size=count)
    tastes = random.integers(_TASTES, size=(count, 3))
    typical = (ages - 18) * len(_CATEGORIES) // 60 * len(_STYLES) + countries
    tastes[:, 0] = np.where(random.random(count) < 0.7, typical, tastes[:, 0])
    return ages, countries, tastes


def _choose_items(random: np.random.Generator, stock: _Stock, tastes: np.ndarray) -> np.ndarray:
    """Draw items by their appeal: mostly within the taste, and otherwise from the whole shop."""
    edges = stock.cumulative_appeal[np.searchsorted(stock.tastes, np.arange(_TASTES + 1))]
    low, high = edges[tastes], edges[tastes + 1]
    browses = (random.random(len(tastes)) < 0.45) | (low == high)
    drawn = random.uniform(np.where(browses, 0, low), np.where(browses, edges[-1], high))
    return np.searchsorted(stock.cumulative_appeal, drawn, side="right") - 1


def _is_established(random: np.random.Generator, count: int) -> np.ndarray:
    return (random.random(count) > _NEW_SHARE) | (np.arange(count) == 0)


def _pick(words: list[str], indices: np.ndarray) -> pa.Array:
    return pa.array(words).take(indices)
