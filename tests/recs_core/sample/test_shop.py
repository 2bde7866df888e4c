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


def test_with_visits_the_latest_events_come_from_few_users_and_most_users_have_left():
    def users_of_the_last_hundredth(visit):
        shop = Shop(events=500_000, users=10_000, items=1000, visit=visit)
        events = event_table(shop, slice(0, shop.users)).to_pandas()
        assert len(events) == shop.events
        idle_days = (events.time.max() - events.groupby("user").time.max()).dt.days
        return events.nlargest(shop.events // 100, "time").user.nunique() / shop.users, idle_days.median()

    share, idle_days = users_of_the_last_hundredth(visit=20)
    assert (0.03 < share < 0.05, idle_days > 45) == (True, True)
    share, idle_days = users_of_the_last_hundredth(visit=0)
    assert (share > 0.15, idle_days < 14) == (True, True)
