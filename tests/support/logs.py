"""Generated logs with a known answer."""

import numpy as np
import pandas as pd


def two_tastes(users=120, seed=0):
    """January to mid-April 2024. Even users choose among items 0 to 19, and odd ones among 20 to 39."""
    random, count = np.random.default_rng(seed), 12 * users
    user = random.integers(users, size=count)
    days = pd.to_timedelta(random.integers(105 * 86_400, size=count), unit="s")
    events = {"user": user, "item": 20 * (user % 2) + random.integers(20, size=count)}
    return pd.DataFrame(events | {"time": pd.Timestamp("2024-01-01", tz="UTC") + days})


def walks(users=500, items=300, seed=0):
    """January to March 2024. Mostly, a user goes on from an item to one of the next two."""
    random, steps = np.random.default_rng(seed), 12
    strides = np.where(random.random((users, steps)) < 0.75, random.integers(1, 3, (users, steps)), 0)
    strides = np.where(strides > 0, strides, random.integers(items, size=(users, steps)))
    starts = random.integers(items, size=(users, 1))
    seconds = np.sort(random.integers(91 * 86_400, size=(users, steps)), axis=1)
    times = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(seconds.ravel(), unit="s")
    chosen = (starts + strides.cumsum(axis=1)) % items
    return pd.DataFrame({"user": np.repeat(range(users), steps), "item": chosen.ravel(), "time": times})


def orders(users=120, seed=0):
    """The two tastes, as orders of two of their items. Mostly, an item comes with its partner, item ^ 1."""
    lines, random = two_tastes(users, seed)[: 6 * users], np.random.default_rng(seed + 1)
    lines = lines.assign(order=lines.index)
    others = np.where(
        random.random(len(lines)) < 0.8, lines.item ^ 1, lines.item // 20 * 20 + lines.index % 20
    )
    return pd.concat([lines, lines.assign(item=others)], ignore_index=True)


def by_device(users=400, seed=0):
    """January to March 2024. Any user chooses among items 0 to 29 on a phone, and 30 to 59 at a desk."""
    events, random = two_tastes(users, seed).query("time.dt.month < 4"), np.random.default_rng(seed + 1)
    is_desk = random.random(len(events)) < 0.5
    items = 30 * is_desk + random.integers(30, size=len(events))
    return events.assign(item=items, device=np.where(is_desk, "desk", "phone"))


def feed(hours=12, clicks_an_hour=400, seed=0):
    """Clicks and articles from 2024-01-01 on. One appears every 6 minutes, and is read for about an hour."""
    random, start = np.random.default_rng(seed), pd.Timestamp("2024-01-01", tz="UTC")
    appeal = random.lognormal(size=10 * hours)
    items = random.choice(len(appeal), hours * clicks_an_hour, p=appeal / appeal.sum())
    minutes = 6 * items + random.exponential(60, len(items))
    times = start + pd.to_timedelta(minutes, unit="m").round("s")
    clicks = pd.DataFrame({"user": random.integers(1500, size=len(items)), "item": items, "time": times})
    articles = pd.DataFrame({"item": range(len(appeal) + 20)})  # The last ones are scheduled.
    articles["created"] = start + pd.to_timedelta(6 * articles.item, unit="m")
    return clicks[minutes < 60 * hours], articles


def carts(users=600, seed=0):
    """January to March 2024. Each month a user views five items, and carts one to buy a month later."""
    random, count = np.random.default_rng(seed), 18 * users
    days = np.tile(np.repeat([0, 30, 60], 6), users) + random.uniform(0, 30, count)
    times = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(days, unit="D").round("s")
    kinds = np.tile(["Cart", *["view"] * 5], 3 * users)
    events = {"user": np.repeat(range(users), 18), "item": random.integers(400, size=count)}
    looks = pd.DataFrame(events | {"time": times, "kind": kinds})
    carted = looks[(looks.kind == "Cart") & (days < 60)]
    return pd.concat(
        [looks, carted.assign(kind="buy", time=carted.time + pd.Timedelta(days=30))], ignore_index=True
    )


def saved(table, path):
    table.to_parquet(path, coerce_timestamps="us", index=False)
    return {"path": str(path)}
