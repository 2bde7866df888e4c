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


def saved(table, path):
    table.to_parquet(path, coerce_timestamps="us", index=False)
    return {"path": str(path)}
