"""A destination that shows the previous run gets only the changed lists: make test-services"""

import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import redis

from recs_core import open_latest
from recs_core.sinks import redis as redis_sink
from tests.support import servers
from tests.support.destinations import in_postgres, in_redis, published
from tests.support.nights import Nights, night_log, shop_log

BOTH = "deliver.postgres.url_env=SHOP_DB", "deliver.redis.url_env=SHOP_CACHE"


class DeliveringShop(Nights):
    def __init__(self, spark, folder, capsys, database, cache):
        super().__init__(folder, capsys)
        self.spark, self.database, self.cache = spark, database, cache
        self.blocked = []
        forget = self.write({"user": ["someone else"]}, "forget.csv")
        self.with_history().settings += ["output.top_n=3", "output.keep_runs=1", f"events.forget={forget}"]
        self.publish(*BOTH, events=shop_log())

    def block_an_item_of(self, user):
        """Change one user's list, and nothing else."""
        self.blocked.append(self.table().query("user == @user and rank == 1")[["user", "item"]].iloc[0])
        self.settings.append(f"output.exclude.path={self.write(self.blocked, 'blocked.csv')}")

    def shown(self, table="recommendations"):
        return [in_postgres(self.database, table), in_redis(self.cache, table)]

    def published(self, table="recommendations"):
        return published(open_latest(self.spark, self.run.parent.parent), table)

    def shows_the_latest_run(self):
        tables = "recommendations", "similar_items", "fallback"
        return all(self.shown(table) == [self.published(table)] * 2 for table in tables)

    @property
    def sent(self):
        """What the console says that Postgres and Redis got."""
        lines = [line for line in self.said.splitlines() if line.startswith("deliver.")]
        return [line.partition(" s  ")[2] for line in lines]


@pytest.fixture
def shop(spark, tmp_path, capsys, monkeypatch):
    with servers.postgres() as database, servers.redis() as cache:
        monkeypatch.setenv("SHOP_DB", database)
        monkeypatch.setenv("SHOP_CACHE", cache)
        yield DeliveringShop(spark, tmp_path, capsys, database, cache)


def test_only_the_changed_lists_are_written_and_readers_see_one_whole_run(shop):
    old = shop.published()
    shop.block_an_item_of("u3")
    shop.block_an_item_of("u4")
    seen = []
    done = threading.Event()

    def poll():
        while not done.wait(0.01):
            seen.extend(shop.shown())

    with ThreadPoolExecutor() as pool:
        polling = pool.submit(poll)
        status = shop.job(*BOTH)
        done.set()
        polling.result()
    assert status == 0, shop.said
    assert shop.sent == ["changed rows: 6 of recommendations, 0 of similar_items"] * 2
    assert shop.shows_the_latest_run()
    assert {tuple(rows) for rows in seen} == {tuple(old), tuple(shop.published())}
    with psycopg.connect(shop.database) as database:
        last_transaction = "SELECT xmin FROM recs_run"
        written_last = f'SELECT DISTINCT "user" FROM recs_recommendations WHERE xmin = ({last_transaction})'
        assert sorted(database.execute(written_last)) == [("u3",), ("u4",)]
    with redis.Redis.from_url(shop.cache) as cache:
        assert [cache.ttl(key) for key in cache.scan_iter()] == [-1] * 4

    shop.publish(*BOTH, events=night_log(1))
    assert (shop.sent, shop.shows_the_latest_run()) == (["all rows"] * 2, True)


def test_a_list_that_is_gone_is_deleted_though_changed_does_not_name_its_user(shop):
    listed = shop.write({"user": ["u3", "idle", "absent"]}, "users.csv")
    shop.settings.append(f"users.path={listed}")
    shop.publish(*BOTH)
    assert {"idle", "absent"} <= {user for user, *_ in shop.shown()[1]}

    shop.write({"user": ["idle"]}, "forget.csv")
    shop.publish(*BOTH, "users.where=user != 'absent'", "guard.tables=0")
    assert len(shop.table("changed")) == 0
    assert shop.sent == ["changed rows: 2 of recommendations, 0 of similar_items"] * 2
    assert shop.shows_the_latest_run()


def test_a_destination_that_missed_a_run_or_lost_a_list_gets_everything(shop):
    shop.block_an_item_of("u3")
    shop.publish(BOTH[0])
    shop.block_an_item_of("u4")
    shop.publish(*BOTH)
    assert shop.sent == ["changed rows: 3 of recommendations, 0 of similar_items", "all rows"]
    assert shop.shows_the_latest_run()

    with psycopg.connect(shop.database) as database, redis.Redis.from_url(shop.cache) as cache:
        database.execute("""DELETE FROM recs_recommendations WHERE "user" = 'u9'""")
        cache.hdel("recs:recommendations", "u9")
    shop.publish(*BOTH)
    assert (shop.sent, shop.shows_the_latest_run()) == (["changed rows: 0 of similar_items"] * 2, True)


def test_a_switch_that_fails_halfway_changes_nothing_and_can_be_repeated(shop):
    old = shop.published()
    shop.block_an_item_of("u3")
    merging_commands = redis_sink._merging_commands

    def dying_after_the_lists(*arguments):
        yield from merging_commands(*arguments)
        raise OSError("the driver is cut off")

    with psycopg.connect(shop.database, autocommit=True) as database, pytest.MonkeyPatch.context() as patch:
        patch.setattr(redis_sink, "_merging_commands", dying_after_the_lists)
        database.execute("ALTER TABLE recs_fallback ADD CONSTRAINT no CHECK (rank < 0) NOT VALID")
        assert (shop.job(*BOTH), shop.shown()) == (1, [old] * 2)
        database.execute("ALTER TABLE recs_fallback DROP CONSTRAINT no")
    shop.publish(*BOTH, "--deliver")
    assert shop.sent == ["changed rows: 3 of recommendations, 0 of similar_items"] * 2
    assert shop.shows_the_latest_run()
