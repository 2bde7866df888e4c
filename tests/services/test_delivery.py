"""Exports to a real Postgres and a real Redis, and JDBC from that Postgres: make test-services"""

import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlparse

import pandas as pd
import psycopg
import pytest
import redis

from recs_core.sinks import postgres as postgres_sink
from recs_core.sinks.redis import Redis
from tests.support import servers
from tests.support.destinations import LISTED, in_postgres, in_redis, published
from tests.support.jobs import ITEMS, Shop
from tests.support.stores import whole_run

BOTH = "deliver.postgres.url_env=SHOP_DB", "deliver.redis.url_env=SHOP_CACHE"


@pytest.fixture(scope="module")
def urls():
    with servers.postgres() as database, servers.redis() as cache:
        yield database, cache


@pytest.fixture
def database(urls):
    with psycopg.connect(urls[0], autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        yield connection


@pytest.fixture
def cache(urls):
    with redis.Redis.from_url(urls[1], decode_responses=True) as server:
        server.flushall()
        yield server


@pytest.fixture
def shop(spark, tmp_path, capsys, monkeypatch, urls, database, cache):
    for name, url in zip(("SHOP_DB", "SHOP_CACHE"), urls, strict=True):
        monkeypatch.setenv(name, url)
    return Shop(spark, tmp_path, capsys, *BOTH)


def read(urls, table="recommendations"):
    return [in_postgres(urls[0], table), in_redis(urls[1], table)]


def test_a_reader_sees_one_whole_run_through_a_new_one_and_a_rollback(shop, urls, database, cache):
    assert shop.job("output.audience_size=2")[0] == 0
    for table in LISTED:
        assert read(urls, table) == [published(shop.latest, table)] * 2
    old = published(shop.latest)
    seen = []
    done = threading.Event()
    database.execute("CREATE VIEW own AS SELECT * FROM recs_recommendations")

    def poll():
        while not done.wait(0.01):
            seen.extend(read(urls))

    with ThreadPoolExecutor() as pool, psycopg.connect(urls[0]) as slow:
        slow.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        snapshot = slow.execute("TABLE own").fetchall()
        polling = pool.submit(poll)
        status, said = shop.job(users=range(1, 8))
        done.set()
        polling.result()
        assert (status, slow.execute("TABLE own").fetchall()) == (0, snapshot), said
    new = published(shop.latest)
    assert {tuple(rows) for rows in seen} == {tuple(old), tuple(new)}
    assert read(urls) == [new] * 2
    assert read(urls, "audiences") == [[]] * 2
    assert cache.hget("recs:recommendations", "00'") is None
    assert shop.job("--rollback")[0] == 0
    assert read(urls) == [old] * 2
    assert (len(cache.keys()), {cache.ttl(key) for key in cache.keys()}) == (5, {-1})  # noqa: SIM118
    assert database.execute("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").fetchone() == (5,)
    files = [path for path in shop.folder.rglob("*") if path.is_file()]
    assert not [file for file in files if servers.PASSWORD.encode() in file.read_bytes()]


def test_a_failed_export_keeps_the_old_lists_and_is_repeated_without_a_fit(shop, urls, database):
    shop.job()
    old = published(shop.latest)
    database.execute("ALTER TABLE recs_similar_items ADD CONSTRAINT no CHECK (rank < 0) NOT VALID")
    status, said = shop.job(users=range(1, 8))
    assert (status, "--deliver" in said, "violates check constraint" in said) == (1, True, True)
    new = published(shop.latest)
    name = shop.latest.path
    assert read(urls) == [old, new]
    database.execute("ALTER TABLE recs_similar_items DROP CONSTRAINT no")
    assert (shop.job("--deliver")[0], read(urls), shop.latest.path) == (0, [new] * 2, name)


def test_a_task_that_runs_twice_loads_its_rows_once(shop, urls, monkeypatch):
    once = postgres_sink.load_partitions
    monkeypatch.setattr(
        postgres_sink, "load_partitions", lambda *arguments: once(*arguments) + once(*arguments)
    )
    assert (shop.job()[0], in_postgres(urls[0])) == (0, published(shop.latest))


@pytest.mark.parametrize("variable", ["SHOP_DB", "SHOP_CACHE"])
@pytest.mark.parametrize(
    "fault", ["unset", "wrong password", "unescaped password", "odd password", "down", "taken"]
)
def test_a_sink_that_cannot_work_is_refused_before_the_fit(
    shop, urls, database, cache, monkeypatch, variable, fault
):
    url = urls[variable == "SHOP_CACHE"]
    with socket.socket() as closed:  # It holds the port, and does not listen.
        closed.bind((servers.HOST, 0))
        urls = {
            "unset": "",
            "wrong password": url.replace("word", "wrong"),
            "unescaped password": url.replace("-", "-s3cret/#"),
            "odd password": url.replace("-word", "&s3cret%zz[s3cret]"),
            "down": url.replace(str(urlparse(url).port), str(closed.getsockname()[1])),
        }
        monkeypatch.setenv(variable, urls.get(fault, url))
        if fault == "taken" and variable == "SHOP_DB":
            database.execute("CREATE TABLE recs_fallback (mine int)")
        elif fault == "taken":
            cache.set("recs:fallback", "mine")
        status, said = shop.job()
    assert status == (1 if fault == "down" else 2), said
    assert "s3cret" not in said
    assert not (shop.folder / "out").exists()


def test_change_capture_a_second_role_and_its_limits_stop_no_export(shop, urls, database, monkeypatch):
    database.execute("CREATE PUBLICATION captured FOR ALL TABLES")
    assert shop.job()[0] == 0
    assert shop.job("--deliver")[0] == 0
    database.execute(
        f"CREATE ROLE rotated LOGIN PASSWORD '{servers.PASSWORD}' CONNECTION LIMIT 2;"
        "ALTER ROLE rotated SET idle_session_timeout = 100;"
        "GRANT ALL ON SCHEMA public TO rotated; GRANT ALL ON ALL TABLES IN SCHEMA public TO rotated"
    )
    monkeypatch.setenv("SHOP_DB", urls[0].replace("//shop:", "//rotated:"))
    status, said = shop.job(users=range(1, 8))
    database.execute("DROP PUBLICATION captured")
    assert (status, in_postgres(urls[0])) == (0, published(shop.latest)), said


def test_lists_that_do_not_fit_evict_nothing_and_an_evicted_mark_stops_nothing(shop, urls, cache):
    shop.job()
    old = published(shop.latest)
    cache.set("session", "the shop's", ex=3600)
    cache.delete("recs:run")
    room = cache.info("memory")["used_memory"] + 1_000_000
    cache.config_set("maxmemory-policy", "volatile-lru", "maxmemory", room)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("recs_core.sinks.redis._BYTES_PER_FIELD", 1_000_000)
        status, said = shop.job(users=range(1, 8))
    assert (status, "maxmemory" in said, in_redis(urls[1]), cache.exists("session")) == (1, True, old, 1)
    status, said = shop.job("--deliver")
    cache.config_set("maxmemory", 0)
    assert (status, in_redis(urls[1])) == (0, published(shop.latest)), said


def test_redis_with_tls_is_trusted_by_the_packaged_or_a_named_authority(shop, tmp_path, monkeypatch):
    certificate = str(tmp_path / "server.crt")
    with servers.redis_with_tls(tmp_path) as url:
        monkeypatch.setenv("SHOP_CACHE", url)
        status, said = shop.job()
        assert (status, "certificate" in said) == (2, True), said

        trusting_url = f"{url}?ssl_ca_certs={certificate}"
        monkeypatch.setenv("SHOP_CACHE", trusting_url)
        assert (shop.job()[0], in_redis(trusting_url)) == (0, published(shop.latest))

        monkeypatch.setattr("certifi.where", lambda: certificate)
        Redis.ping(url)


@pytest.mark.parametrize("variable", ["SHOP_DB", "SHOP_CACHE"])
def test_a_server_with_no_free_connection_is_worth_a_retry(
    shop, urls, database, cache, monkeypatch, variable
):
    if variable == "SHOP_DB":
        database.execute(f"CREATE ROLE crowded LOGIN PASSWORD '{servers.PASSWORD}' CONNECTION LIMIT 0")
        monkeypatch.setenv(variable, urls[0].replace("//shop:", "//crowded:"))
    else:
        cache.config_set("maxclients", 1)
    status, said = shop.job()
    cache.config_set("maxclients", 10_000)
    assert (status, "busy" in said) == (1, True), said


def test_events_are_read_from_postgres_by_jdbc(urls, database, tmp_path):
    database.execute(
        "CREATE TABLE sales AS SELECT n % 5 who, '0' || n % 7 what, now() AS at FROM generate_series(1, 20) n"
    )
    url = f"jdbc:postgresql://{urls[0].rpartition('@')[2]}?user=shop&password={servers.PASSWORD}"
    (tmp_path / "shop.toml").write_text(
        f'[events]\nformat = "jdbc"\nuser = "who"\nitem = "what"\ntime = "at"\n'
        f'options = {{ url = "{url}", dbtable = "sales" }}'
    )
    job = Path(__file__).parents[2] / "jobs/fire_period.py"
    command = [
        "spark-submit",
        "--driver-class-path=/usr/share/java/postgresql.jar",
        job,
        "--config",
        "shop.toml",
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    run = tmp_path / "out/fire" / whole_run(tmp_path / "out/fire")
    assert set(pd.read_parquet(run / "recommendations").item) == {f"0{n}" for n in range(7)}
    assert servers.PASSWORD not in (run / "manifest.json").read_text()


def test_a_named_list_is_exported_for_as_long_as_it_is_set(shop, urls, tmp_path):
    pd.DataFrame({"item": ITEMS, "aisle": [*"aaabbbccc"]}).to_parquet(tmp_path / "items.parquet")
    table = "recommendations_aisles"

    status, said = shop.job(f"items.path={tmp_path}/items.parquet", "lists.aisles={per='aisle',groups=2}")

    assert status == 0, said
    assert read(urls, table) == [published(shop.latest, table)] * 2 != [[], []]
    assert shop.job("guard={tables=0}")[0] == 0
    assert read(urls, table) == [[], []]


def test_a_named_list_replaces_nothing_of_the_shops(shop, database, cache):
    assert shop.job()[0] == 0
    database.execute("CREATE TABLE recs_recommendations_sale AS SELECT 1 AS id")
    cache.hset("recs:recommendations_sale", "id", "1")
    assert shop.job()[0] == 0

    for drop in ("SELECT 1", "DROP TABLE recs_recommendations_sale"):
        database.execute(drop)
        status, said = shop.job("lists.sale.top_n=2")
        assert (status, "recommendations_sale exists, and was not made by fire-spark" in said) == (2, True)
    assert cache.hgetall("recs:recommendations_sale") == {"id": "1"}
