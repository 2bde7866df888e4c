from recs_core.sample.shop import Shop, event_table, item_table, user_table

SHOP = Shop(events=20_000, users=600, items=300)
EVERYONE = slice(0, SHOP.users)


def test_the_seed_decides_the_events():
    events = event_table(SHOP, EVERYONE)
    assert len(events) == SHOP.events
    assert events == event_table(SHOP, EVERYONE)
    assert events != event_table(Shop(SHOP.events, SHOP.users, SHOP.items, seed=1), EVERYONE)


def test_it_has_newcomers_repeats_and_drifting_trends():
    events = event_table(SHOP, EVERYONE).to_pandas()
    assert set(events.user) < set(user_table(SHOP, EVERYONE)["user"].to_pylist())
    assert set(events.item) < set(item_table(SHOP)["item"].to_pylist())
    assert events.duplicated(["user", "item"]).mean() > 0.1
    best_sellers = events.groupby(events.time.dt.month).item.agg(lambda items: items.mode()[0])
    assert best_sellers.nunique() > 2
