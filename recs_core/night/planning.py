"""Planning a run whose input has been read: which kind it is, and which users it packs."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.console import log
from recs_core.dataset.building import CheckedTables
from recs_core.model import Model
from recs_core.night.checking import sampled_users
from recs_core.night.checkpoint import Checkpoint, items_hash, user_input_hashes
from recs_core.night.deciding import Decision, confirm
from recs_core.night.id_sets import UserSet
from recs_core.night.outdated import (
    outdated_item_ids,
    outdated_users,
    users_with_other_rows,
    why_nothing_is_carried,
)
from recs_core.night.refitting import Refit
from recs_core.night.rerunning import Rerun
from recs_core.night.selecting import pack_users, why_all_are_packed
from recs_core.night.updating import Update
from recs_core.pipeline.ingest import pack
from recs_core.runs.run_store import RunStore, latest_event_time
from recs_core.runs.user_tables import USER_COUNTS
from recs_core.spark.caching import computed


def plan_run(
    model_class: type[Model], tables: CheckedTables, decision: Decision, runs: RunStore
) -> Refit | Update | Rerun:
    """Settle whether the run refits, say so on the console, and pack the users that it needs."""
    block_rows = model_class.block_rows(tables.settings)
    checkpoint, reason = confirm(decision, tables)
    if checkpoint is None:
        if tables.settings.history:
            log.info(f"  The model is refitted, since {reason}.")
        return Refit(model_class, tables, pack(tables, block_rows), reason)

    hashes = user_input_hashes(tables)
    if hashes is not None:
        hashes, _ = computed(tables.backend, hashes, "users' hashes")
    users_to_measure = [sampled_users(checkpoint), *_users_for_health(checkpoint, tables, runs)]
    if _is_unchanged(checkpoint, tables, hashes):
        log.info(f"  The tables are those of the run {checkpoint.run.name}, since nothing has changed.")
        return Rerun(
            checkpoint, pack_users(UserSet.of(tables, users_to_measure), checkpoint, tables, block_rows)
        )

    log.info(f"  The run {checkpoint.run.name} is updated, since {reason}.")
    if cause := why_nothing_is_carried(checkpoint, tables):
        log.info(f"  Every list is made anew, since {cause}.")
        return Update(model_class, tables, pack(tables, block_rows), checkpoint, reason, None, hashes)

    with tables.timer.step("find outdated lists") as step:
        changed_items = outdated_item_ids(checkpoint, tables)
        outdated = UserSet.of(tables, outdated_users(checkpoint, tables, hashes, changed_items))
        step.sizes(users=outdated.count, changed_items=len(changed_items))
    if setting := why_all_are_packed(tables):
        log.info(f"  All users' events are read, for {setting}.")
        data = pack(tables, block_rows)
    else:
        data = pack_users(
            UserSet.of(tables, [outdated.frame, *users_to_measure]), checkpoint, tables, block_rows
        )
    return Update(model_class, tables, data, checkpoint, reason, outdated, hashes)


def _is_unchanged(checkpoint: Checkpoint, tables: CheckedTables, hashes: DataFrame | None) -> bool:
    """Say whether the events, the items and all other rows of users are those of the earlier run."""
    assert tables.events.growth is not None
    if tables.events.growth.new_rows > 0 or items_hash(tables) != checkpoint.items_hash:
        return False
    return all(users.isEmpty() for users in users_with_other_rows(checkpoint, hashes))


def _users_for_health(checkpoint: Checkpoint, tables: CheckedTables, runs: RunStore) -> list[DataFrame]:
    """Find the further users whose events the health figures need.

    Health tests an earlier run's lists on the events after that run. As a rule that is the checkpoint's run,
    and the users with such events are outdated anyway. If tonight has brought no later event, it is an
    older run.
    """
    measured = runs.latest_with_events_before(tables.events.latest)
    if measured is None or measured.name == checkpoint.run.name:
        return []
    return [checkpoint.run.frame(USER_COUNTS).where(F.col("latest") > latest_event_time(measured))]
