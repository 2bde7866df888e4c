"""What a shop reads at each sink, as sorted rows of a lookup key, a rank and a listed id."""

import json

from recs_core.sinks.tables import lookup_column

# Each table's column with the ids that its lists hold.
LISTED = {"recommendations": "item", "similar_items": "similar_item", "fallback": "item", "audiences": "user"}


def _rows(table, records):
    rows = []
    for record in records:
        lookup_key = str(record.get(lookup_column(table)) or "")
        rows.append((lookup_key, record["rank"], record[LISTED.get(table, "item")]))
    return sorted(rows)


def published(run, table="recommendations"):
    return _rows(table, [row.asDict() for row in run.table(table).collect()])


def in_catalog(spark, name):
    _prefix, _, table = name.partition("_")
    return _rows(table, [row.asDict() for row in spark.table(name).collect()])


def in_postgres(url, table="recommendations"):
    import psycopg

    with psycopg.connect(url, row_factory=psycopg.rows.dict_row) as database:
        return _rows(table, database.execute(f"SELECT * FROM recs_{table}").fetchall())


def in_redis(url, table="recommendations"):
    import redis

    with redis.Redis.from_url(url, decode_responses=True) as server:
        json_by_key = server.hgetall(f"recs:{table}")
    records = []
    for lookup_key, list_json in json_by_key.items():
        records += [entry | {lookup_column(table): lookup_key} for entry in json.loads(list_json)]
    return _rows(table, records)
