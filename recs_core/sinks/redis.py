"""`[deliver.redis]`: a hash for each table, with a list's JSON under each id. A reader needs one HGET."""

import uuid
from contextlib import suppress
from functools import partial
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import CONTEXT, RANK
from recs_core.numerics.ranges import chunks
from recs_core.sinks.server import Batches, ServerSink, in_tasks
from recs_core.sinks.sink import KEYS, tables_of
from recs_core.storage.entries import Entry

_RUN = "run"  # The hash that says whose the others are, and of which run.
_STAGE_SECONDS = 6 * 3600  # What a dead job has loaded goes by itself.
_LISTS_A_COMMAND = 500


class Redis(ServerSink):
    """The hashes are loaded under other keys, and all renamed in one transaction."""

    key, package, schemes = "deliver.redis", "redis", ("redis", "rediss", "unix")

    @staticmethod
    def ping(url: str) -> None:
        with _connect(url) as server:
            server.ping()

    def check_rights(self) -> None:
        stage = f"{self.prefix}check:{uuid.uuid4().hex}"
        with _connect(self.url) as server:
            self._require_all_ours(server)
            trial = (
                server.pipeline().hset(stage, "a", "b").expire(stage, 60).rename(stage, f"{stage}:renamed")
            )
            trial.persist(f"{stage}:renamed").unlink(f"{stage}:renamed").execute()

    def deliver(self, run: Entry) -> None:
        stages = {
            name: f"{self.prefix}loading:{run.name}:{uuid.uuid4().hex[:8]}:{name}" for name in tables_of(run)
        }
        with _connect(self.url) as server:
            try:
                counts = {
                    name: in_tasks(_as_json(run.frame(name), KEYS[name]), partial(_store, self.url, stage))
                    for name, stage in stages.items()
                }
                self._switch(
                    server, run, {name: stage for name, stage in stages.items() if counts[name]}, counts
                )
            finally:
                with suppress(Exception):  # Then they expire.
                    server.unlink(*stages.values())

    def _switch(self, server: Any, run: Entry, stages: dict[str, str], counts: dict[str, int]) -> None:
        self._require_all_ours(server)
        with server.pipeline() as switch:
            switch.watch(self.prefix + _RUN, *stages.values())  # If one is evicted now, nothing is switched.
            for name, stage in stages.items():
                if (arrived := switch.hlen(stage)) != counts[name]:
                    raise RuntimeError(
                        f"Redis holds {arrived:,} of {counts[name]:,} lists of {name}. Check its memory."
                    )
            switch.multi()
            switch.unlink(*(self.prefix + name for name in KEYS))  # RENAME alone would block to free them.
            for name, stage in stages.items():
                switch.rename(stage, self.prefix + name).persist(self.prefix + name)
            switch.hset(
                self.prefix + _RUN,
                mapping={"owner": self.owner, "run": run.name, "period": run.manifest["period"]},
            )
            switch.execute()

    def _require_all_ours(self, server: Any) -> None:
        mark = server.hget(self.prefix + _RUN, "owner") if server.type(self.prefix + _RUN) == "hash" else None
        for name in (*KEYS, _RUN):
            if server.exists(self.prefix + name):
                self.require_ours(self.prefix + name, mark)


def _connect(url: str) -> Any:
    import redis  # It is an extra.

    return redis.Redis.from_url(url, decode_responses=True, socket_connect_timeout=20, socket_timeout=120)


def _as_json(rows: DataFrame, key: str) -> DataFrame:
    """Make a row of `id` and `json` for each list. The fallback for no market has the empty id."""
    first = [name for name in (CONTEXT, RANK) if name in rows.columns]
    place = F.struct(*first, *(name for name in rows.columns if name not in (key, *first)))
    owner = F.coalesce(F.col(key).cast("string") if key in rows.columns else F.lit(None), F.lit(""))
    places = F.to_json(F.sort_array(F.collect_list(place)), {"ignoreNullFields": "false"})
    return rows.groupBy(owner.alias("id")).agg(places.alias("json"))


def _store(url: str, stage: str, batches: Batches) -> int:
    count = 0
    with _connect(url) as server:
        for batch in batches:
            for some in chunks(len(batch), _LISTS_A_COMMAND):
                lists = dict(zip(*batch[some].to_pydict().values(), strict=True))
                server.pipeline().hset(stage, mapping=lists).expire(stage, _STAGE_SECONDS).execute()
            count += len(batch)
    return count
