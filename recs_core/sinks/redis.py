"""`[deliver.redis]`: a hash for each table, with a list's JSON under each id. A reader needs one HGET.

Workers load each table into a *staging hash*, which readers never see. One transaction then renames it, or if
it has only the changed lists, writes those into the readers' hash.
"""

import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType

from recs_core.columns import CONTEXT, GROUP_RANK, RANK
from recs_core.numerics.ranges import chunks
from recs_core.sinks.changes import Changes, TableChanges, describe_export
from recs_core.sinks.redis_transactions import Client, Command, run_transaction, watching
from recs_core.sinks.server import Partition, ServerSink, load_partitions
from recs_core.sinks.tables import lookup_column, possible_tables, tables_to_export
from recs_core.storage.differences import keys_with_a_list
from recs_core.storage.entries import Entry

# After the prefix: the hash that says which job owns the other hashes, and which run they show.
_RUN_HASH = "run"
_GONE = ""  # In a staging hash, in place of a list that is to be deleted.
# Redis holds a transaction in its client's buffer, which takes 1 GB by default. A row is about 130 bytes.
_MAX_CHANGED_ROWS = 4_000_000
_STAGING_SECONDS = 6 * 3600  # Staging hashes expire, so that what a dead job has loaded goes by itself.
_TRIAL_SECONDS = 60
_LISTS_PER_COMMAND = 500
_STARTS_OF_A_LIST = (f'[{{"{RANK}":1,', f'[{{"{CONTEXT}":{{', f'[{{"{GROUP_RANK}":1,')
_ALLOCATOR_FACTOR = 1.25  # Redis's allocator rounds a size up by as much.
_BYTES_PER_FIELD = 100  # For a field's entry in its hash.


class _StagedTable(NamedTuple):
    """A table of the run that the workers have loaded under a temporary key."""

    name: str
    staging_key: str
    list_count: int
    is_whole: bool  # Otherwise the staging hash has only the lists that have changed or are gone.


class Redis(ServerSink):
    """Hashes that are loaded under staging keys, and then all shown in one transaction."""

    setting = "deliver.redis"
    client_package = "redis"
    url_schemes = ("redis", "rediss", "unix")

    @staticmethod
    def parse_url(url: str) -> None:
        """Have the client parse the URL, and raise if it cannot."""
        _connect(url).close()  # It connects only at its first command.

    @staticmethod
    def ping(url: str) -> None:
        """Connect to Redis and ping it, to show that this machine can. Raises if it cannot."""
        with _connect(url) as client:
            client.ping()

    def check_permissions(self) -> None:
        """Before the fit, refuse another owner's keys, and try an export's commands on a trial key."""
        trial_key = f"{self.prefix}check:{uuid.uuid4().hex}"
        renamed_key = f"{trial_key}:renamed"
        with _connect(self.url) as client:
            self._require_own_keys(client)
            client.info("memory")
            trial = client.pipeline()
            trial.hset(trial_key, "a", "b")
            trial.hscan(trial_key)
            trial.hdel(trial_key, "c")
            trial.expire(trial_key, _TRIAL_SECONDS)
            trial.rename(trial_key, renamed_key)
            trial.persist(renamed_key)
            trial.unlink(renamed_key)
            trial.execute()

    def export(self, run: Entry, changes: Changes) -> str:
        """Load each of the run's tables, or its changed lists, into a staging hash, and switch readers over.

        A table becomes one Redis hash, with each list as JSON under the id that it is looked up by, such as
        its user.
        """
        staging_keys = {
            table: f"{self.prefix}loading:{run.name}:{uuid.uuid4().hex[:8]}:{table}"
            for table in tables_to_export(run)
        }
        with _connect(self.url) as client:
            self._require_own_keys(client, run)
            shown_run = client.hget(self.prefix + _RUN_HASH, "run")
            changes_by_table = self._usable_changes(client, changes.since(shown_run))
            lists = {}
            for table in staging_keys:
                rows = changes_by_table[table].rows if table in changes_by_table else run.frame(table)
                lists[table] = _lists_as_json(rows, lookup_column(table))
            # Changed lists are held twice: in their staging hash, and in the transaction.
            _require_room(client, [*lists.values(), *(lists[table] for table in changes_by_table)])
            try:
                staged_tables = []
                for table, staging_key in staging_keys.items():
                    list_count = load_partitions(lists[table], partial(_store_lists, self.url, staging_key))
                    is_whole = table not in changes_by_table
                    staged_tables.append(_StagedTable(table, staging_key, list_count, is_whole))
                self._switch(client, run, staged_tables, shown_run)
            finally:
                with suppress(Exception):  # If this fails too, the staging hashes expire.
                    client.unlink(*staging_keys.values())
        return describe_export(changes_by_table)

    def _usable_changes(self, client: Client, changes: dict[str, TableChanges]) -> dict[str, TableChanges]:
        """Keep the changes of the tables whose hash has the previous run's lists, if they are few."""
        if sum(table_changes.row_count for table_changes in changes.values()) > _MAX_CHANGED_ROWS:
            return {}
        usable = {}
        for table, table_changes in changes.items():
            list_count = keys_with_a_list(table_changes.previous, lookup_column(table)).count()
            if client.hlen(self.prefix + table) == list_count:
                usable[table] = table_changes
        return usable

    def _switch(
        self, client: Client, run: Entry, staged_tables: list[_StagedTable], shown_run: str | None
    ) -> None:
        """In one transaction, show readers what the staging hashes hold, if those are complete.

        `shown_run` is the run that readers saw when the export began, on which any changed lists build.
        """
        self._require_own_keys(client, run)
        run_key = self.prefix + _RUN_HASH
        staging_keys = [table.staging_key for table in staged_tables]
        kept_keys = [self.prefix + table.name for table in staged_tables if not table.is_whole]
        # If a hash is evicted from here on, or another job switches, the transaction fails.
        with watching(client, [run_key, *staging_keys, *kept_keys]) as connection:
            for table in staged_tables:
                stored_count = client.hlen(table.staging_key)
                if stored_count != table.list_count:
                    raise RuntimeError(
                        f"Redis holds {stored_count:,} of {table.list_count:,} lists of {table.name}. "
                        "Check its memory."
                    )
            is_evicted = not all(client.exists(key) for key in kept_keys)
            if kept_keys and (is_evicted or client.hget(run_key, "run") != shown_run):
                raise RuntimeError("Redis lost the previous run's lists while the changed ones were loaded.")
            run_transaction(connection, self._switching_commands(client, run, staged_tables))

    def _switching_commands(
        self, client: Client, run: Entry, staged_tables: list[_StagedTable]
    ) -> Iterator[Command]:
        """Yield the commands that put the staged lists in the readers' hashes, and record the run."""
        partly_replaced = {table.name for table in staged_tables if not table.is_whole}
        # UNLINK frees the old hashes in the background. RENAME alone would block the server to free them.
        replaced = [name for name in self._tables(client, run) if name not in partly_replaced]
        yield "UNLINK", *(self.prefix + name for name in replaced)
        for table in staged_tables:
            key = self.prefix + table.name
            if not table.is_whole:
                yield from _merging_commands(client, table.staging_key, key)
            elif table.list_count > 0:  # Redis has no empty hash that could be renamed.
                yield "RENAME", table.staging_key, key
                yield "PERSIST", key  # A rename keeps the key's expiry.
        run_fields = {"owner": self.owner_mark, "run": run.name, "period": run.manifest["period"]}
        run_fields["tables"] = " ".join(tables_to_export(run))
        yield "HSET", self.prefix + _RUN_HASH, *chain.from_iterable(run_fields.items())

    def _tables(self, client: Client, run: Entry | None) -> list[str]:
        """List the tables whose hashes an export replaces, even those of lists that are no longer set."""
        of_run = tables_to_export(run) if run else self.named_list_tables
        return possible_tables([*self._exported_tables(client), *of_run])

    def _exported_tables(self, client: Client) -> list[str]:
        """List the tables of the latest export, as far as the hash "run" records them."""
        run_key = self.prefix + _RUN_HASH
        names = client.hget(run_key, "tables") if client.type(run_key) == "hash" else None
        return (names or "").split()

    def _require_own_keys(self, client: Client, run: Entry | None = None) -> None:
        """Raise if a key that an export replaces exists, and was not made by this job.

        There is a key for each table of lists, and one for the hash "run". That hash's field "owner" has the
        mark of the job that exported last: a text with its output folder. Nothing reads that hash, so a full
        Redis evicts it first. Without it, a hash of lists in our format counts as this job's.
        """
        run_key = self.prefix + _RUN_HASH
        mark = client.hget(run_key, "owner") if client.type(run_key) == "hash" else None
        # The mark does not cover a key that has the name of a list which has never been exported.
        marked = [*possible_tables(self._exported_tables(client)), _RUN_HASH]
        for name in (*self._tables(client, run), _RUN_HASH):
            key = self.prefix + name
            key_mark = mark if name in marked else None
            if client.exists(key) and not (key_mark is None and _holds_our_lists(client, key)):
                self.require_owner_mark(key, key_mark)


def _merging_commands(client: Client, staging_key: str, key: str) -> Iterator[Command]:
    """Yield the commands that write a staging hash's lists into the hash `key`, and delete the gone ones.

    Redis has no command that merges hashes, so the lists pass through the driver, a page at a time.
    """
    cursor = None
    while cursor != 0:
        cursor, json_by_id = client.hscan(staging_key, cursor or 0, count=_LISTS_PER_COMMAND)
        gone_ids = [list_id for list_id, list_json in json_by_id.items() if list_json == _GONE]
        changed = [(list_id, list_json) for list_id, list_json in json_by_id.items() if list_json != _GONE]
        if gone_ids:
            yield "HDEL", key, *gone_ids
        if changed:
            yield "HSET", key, *chain.from_iterable(changed)


def _holds_our_lists(client: Client, key: str) -> bool:
    """Say whether a key is a hash whose values start as `_lists_as_json` writes them."""
    if client.type(key) != "hash":
        return False
    _, list_json = next(client.hscan_iter(key), (None, ""))
    return list_json.startswith(_STARTS_OF_A_LIST)


def _require_room(client: Client, tables: list[DataFrame]) -> None:
    """Raise unless these tables of lists fit below `maxmemory`. Redis would evict other keys to take them."""
    memory = client.info("memory")
    if not memory.get("maxmemory"):
        return
    bytes_of_list = _ALLOCATOR_FACTOR * (F.octet_length("id") + F.octet_length("json")) + _BYTES_PER_FIELD
    needed = sum(table.agg(F.sum(bytes_of_list)).collect()[0][0] or 0 for table in tables)
    free = max(memory["maxmemory"] - memory["used_memory"], 0)
    if needed > free:
        raise RuntimeError(
            f"The lists need about {needed / 1e6:,.2f} MB beside the old ones, "
            f"and Redis has {free / 1e6:,.2f} MB left. Raise its maxmemory, or lower output.top_n."
        )


def _connect(url: str) -> Client:
    """Make a client for Redis that returns text and not bytes, and gives up on a silent server."""
    import certifi  # Both packages are of an optional extra.
    import redis

    # A Python that was moved, as that of `make dist` is, finds no certificates of authorities by itself.
    tls_options: dict[str, Any] = {"ssl_ca_certs": certifi.where()} if url.startswith("rediss:") else {}
    return redis.Redis.from_url(
        url, decode_responses=True, socket_connect_timeout=20, socket_timeout=120, **tls_options
    )


def _lists_as_json(rows: DataFrame, key_column: str) -> DataFrame:
    """Return a row for each list: its `id`, from `key_column`, and its rows as a `json` array.

    For example, "42" and '[{"rank":1,"item":"a"},{"rank":2,"item":"b"}]'. The fallback, the list for unknown
    visitors, is looked up by market. Where it has no market, its id is "". A changed row without a rank,
    which stands for a list that is gone, gives `_GONE`.
    """
    for field in rows.schema:
        if isinstance(field.dataType, BinaryType):  # Ids of bytes become hexadecimal text, as in Postgres.
            rows = rows.withColumn(field.name, F.hex(field.name))
    sort_columns = [name for name in (CONTEXT, GROUP_RANK, RANK) if name in rows.columns]
    other_columns = [name for name in rows.columns if name not in (key_column, *sort_columns)]
    list_entry = F.struct(*sort_columns, *other_columns)  # Structs sort by their first fields.
    list_json = F.to_json(F.sort_array(F.collect_list(list_entry)), {"ignoreNullFields": "false"})
    id_or_null = F.col(key_column).cast("string") if key_column in rows.columns else F.lit(None)
    list_id = F.coalesce(id_or_null, F.lit(""))
    json_or_gone = F.when(F.count(RANK) > 0, list_json).otherwise(F.lit(_GONE))
    return rows.groupBy(list_id.alias("id")).agg(json_or_gone.alias("json"))


def _store_lists(url: str, staging_key: str, partition: Partition) -> int:
    """On a worker, put a partition of `id` and `json` rows into the staging hash, and count them.

    Each row is one list. The staging hash is the one that readers get once it is complete. It expires, so
    that what a dead job has loaded goes by itself.
    """
    list_count = 0
    with _connect(url) as client:
        for record_batch in partition:
            for chunk in chunks(len(record_batch), _LISTS_PER_COMMAND):
                columns = record_batch[chunk].to_pydict()
                json_by_id = dict(zip(columns["id"], columns["json"], strict=True))
                commands = client.pipeline()
                commands.hset(staging_key, mapping=json_by_id)
                commands.expire(staging_key, _STAGING_SECONDS)
                commands.execute()
            list_count += len(record_batch)
    return list_count
