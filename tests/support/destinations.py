"""What a shop reads at each destination, as rows of a key, a rank and a listed id."""

import json

from recs_core.sinks.sink import KEYS

LISTED = {"recommendations": "item", "similar_items": "similar_item", "fallback": "item", "audiences": "user"}


def _rows(table, records):
    return sorted((str(x.get(KEYS[table]) or ""), x["rank"], x[LISTED[table]]) for x in records)


def published(run, table="recommendations"):
    return _rows(table, [row.asDict() for row in run.table(table).collect()])


def in_catalog(spark, name):
    return _rows(name.partition("_")[2], [row.asDict() for row in spark.table(name).collect()])


def in_postgres(url, table="recommendations"):
    import psycopg

    with psycopg.connect(url, row_factory=psycopg.rows.dict_row) as database:
        return _rows(table, database.execute(f"SELECT * FROM recs_{table}").fetchall())


def in_redis(url, table="recommendations"):
    import redis

    with redis.Redis.from_url(url, decode_responses=True) as server:
        lists = server.hgetall(f"recs:{table}")
    return _rows(table, [x | {KEYS[table]: key} for key, text in lists.items() for x in json.loads(text)])
