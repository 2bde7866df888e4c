"""The pipeline's second step: from opened inputs to a dataset."""

from collections import Counter
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from recs_core.columns import FINGERPRINT, ID, ITEM, LABEL, PRICE, SIGNAL, USER
from recs_core.config import Config
from recs_core.console import Steps
from recs_core.data import Dataset, EventLog, IdColumns, Table, blaming_input, forgotten_users, without
from recs_core.data.entities import Entities, Listing, is_total, read_entities
from recs_core.data.events import Events, read_events
from recs_core.data.ids import as_type, shared_type
from recs_core.encoding import odd_ids
from recs_core.encoding.packing import PackedBlock, block_rows, pack
from recs_core.engine import Backend, Blocks, narrow_rows, reading_options, to_arrow
from recs_core.errors import InputError
from recs_core.kernels import Catalogue, positions, sorted_unique
from recs_core.kernels.arrow import take_or_null
from recs_core.kernels.events import Timeline
from recs_core.kernels.profiles import NO_PROFILES
from recs_core.reading import Inputs
from recs_core.rules.rule import rules_of


def encode(inputs: Inputs, settings: Config, backend: Backend, steps: Steps) -> Dataset:
    with reading_options(backend.spark, settings.period.timezone):
        with steps.step("read events") as step:
            event_log, user_table = _with_one_id_type(inputs.events, USER, inputs.users)
            event_log, item_table = _with_one_id_type(event_log, ITEM, inputs.items)
            events = read_events(event_log, settings)
            step.sizes(rows=events.rows, rejected=sum(events.rejected_counts.values()))
        users = user_table and _entities(user_table, settings, backend, steps)
        items = item_table and _entities(item_table, settings, backend, steps)
        with steps.step("pack users") as step, blaming_input("events"):
            data = _dataset(events, users, items, inputs, settings, backend, steps)
            step.sizes(**data.counts, blocks=data.events.count)
    if inputs.events.tally is None:
        data = replace(data, tally=replace(data.tally, events=data.counts["events"]))
    return data


def _with_one_id_type(
    events: EventLog, side: str, listing: Listing | None
) -> tuple[EventLog, Listing | None]:
    if listing is None:
        return events, None
    table, listed = listing.table, listing.ids
    with blaming_input(table.section):
        kind = shared_type(events.rows.schema[side].dataType, table, F.when(~is_total(listing), listed))
    rows = events.rows.withColumn(side, as_type(F.col(side), Table(events.section, events.rows), kind))
    return replace(events, rows=rows), listing._replace(id_type=kind)


def _entities(listing: Listing, settings: Config, backend: Backend, steps: Steps) -> Entities:
    table = listing.table
    with steps.step(f"read {table.section}") as step, blaming_input(table.section):
        found = read_entities(listing, settings.events.max_rejected, backend)
        step.sizes(
            rows=found.count, profiles=len(found.profiles), rejected=sum(found.rejected_counts.values())
        )
    return found


def _dataset(
    events: Events,
    users: Entities | None,
    items: Entities | None,
    inputs: Inputs,
    settings: Config,
    backend: Backend,
    steps: Steps,
) -> Dataset:
    ids = IdColumns.of(settings, events.usable.schema[USER].dataType, events.usable.schema[ITEM].dataType)
    catalogue = (
        _catalogue(events.items, items, users, settings) if items else Catalogue.of(events.items.sort())
    )
    user_profiles = users.profiles if users else NO_PROFILES

    rows = events.usable.withColumn(FINGERPRINT, F.lit(None).cast("long"))
    if users:
        rows = rows.unionByName(
            users.listed.withColumnRenamed(ID, USER).drop(LABEL), allowMissingColumns=True
        )
    barred_pairs = [ids.select(table, USER, ITEM) for table in inputs.barred_pairs]
    for lists in inputs.earlier_lists(events.period):
        barred_pairs.append(ids.select(Table("an earlier run", lists), USER, ITEM, strict=False))
    for table in barred_pairs:
        pairs = table.frame.select(USER, ITEM)
        rows = rows.unionByName(without(pairs, USER, forgotten_users(backend.spark, settings)), True)
    merges_equal_rows = bool(settings.events.time and not settings.events.id)
    timeline = Timeline(events.period, events.latest, settings.events.repeats, merges_equal_rows)
    count = backend.block_count(events.rows + (users.count if users else 0), block_rows(settings))
    blocks = pack(
        Blocks.from_rows(backend, rows, USER, count), catalogue, user_profiles.index, timeline, settings
    )
    with narrow_rows(backend.spark):
        event_blocks, user_blocks, surveys = blocks.cache_each(
            "events by user", tuple, len(PackedBlock._fields)
        )
        counted, samples = map(list, zip(*surveys.collect(), strict=True))

    total: Counter[str] = sum(counted, Counter())
    if users and not total["listed_with_events"]:
        raise _no_match("users", users.listed.head(1)[0][ID], events.usable.head(1)[0][USER])
    odd_ids.warn_of_a_heavy_user(samples, total["events"], total["with_events"])
    if users:
        odd_ids.warn_of_unlisted_users(
            samples, total["with_events"] - total["listed_with_events"], total["with_events"]
        )
    counts = {"events": total["events"], "users": total["users"], "items": len(catalogue)}
    tables: dict[str, Events | Entities | None] = {"events": events, "users": users, "items": items}
    with_rejects = {name: table for name, table in tables.items() if table and table.rejected_counts}
    rejected = [table.rejected for table in with_rejects.values() if table.rejected]
    return Dataset(
        settings=settings,
        steps=steps,
        period=events.period,
        latest=events.latest,
        ids=ids,
        catalogue=catalogue,
        events=event_blocks,
        users=user_blocks,
        user_profiles=user_profiles,
        item_profiles=items.profiles if items else NO_PROFILES,
        labelled_users=users.listed if users and settings.value("users.label") else None,
        counts=counts | ({"blocked_pairs": total["blocked_pairs"]} if barred_pairs else {}),
        sizes={name: total[name] for name in ("last_week", "served")},
        tally=events.tally,
        rejected=reduce(lambda a, b: a.union(b), rejected) if rejected else None,
        rejected_counts={
            f"{name}: {reason}": count
            for name, table in with_rejects.items()
            for reason, count in table.rejected_counts.items()
        },
    )


def _catalogue(in_events: pa.Array, items: Entities, users: Entities | None, settings: Config) -> Catalogue:
    """Make the catalogue of the items in the events or in the table, as the rules restrict it."""
    table = to_arrow(items.listed)
    items.uncache()
    in_table = table[ID].combine_chunks()
    ids = sorted_unique(pa.concat_arrays([in_events, in_table]))
    if len(ids) == len(in_events) + len(in_table):
        raise _no_match("items", in_table[0].as_py(), in_events[0].as_py())
    odd_ids.warn_of_unlisted_items(in_events, in_table)
    table = take_or_null(table, positions(ids, in_table))
    numbers = [table[f"{SIGNAL}{number}"].to_numpy() for number in range(len(settings.ranker.signals))]
    catalogue = replace(
        Catalogue.of(ids),
        labels=table[LABEL].combine_chunks(),
        is_new=positions(ids, in_events) < 0,
        profiles=items.profiles.index.find(table[FINGERPRINT]),
        numbers=np.reshape(numbers, (len(numbers), len(ids))).T,
        prices=table[PRICE].to_numpy() if PRICE in table.column_names else np.full(len(ids), np.nan),
    )
    for rule in rules_of(settings):
        catalogue = rule.on_items(catalogue, table, users.listed if users else None)
    return catalogue


def _no_match(section: str, in_table: object, in_events: object) -> InputError:
    return InputError(
        f"No id in [{section}] occurs in the events: the table has ids such as {in_table!r}, and the events "
        f"such as {in_events!r}. Check {section}.id, and that both write the ids alike."
    )
