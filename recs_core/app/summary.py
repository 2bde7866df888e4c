"""The end of a job's console: where the tables are, and the start of a few lists."""

from typing import Any

from pyspark.sql import functions as F

from recs_core.columns import BECAUSE, ITEM, MARKET, RANK, SCORE, SOURCE, USER
from recs_core.console import log
from recs_core.dataset.dataset import Dataset
from recs_core.numerics.catalogue import Catalogue
from recs_core.storage.entries import Entry

_USERS_SHOWN, _PLACES_SHOWN = 3, 4


def show_run(run: Entry, data: Dataset) -> None:
    if run.manifest["warm_start"]:
        log.info(f"\nStarted warm from the run {run.manifest['warm_start']}")
    log.info(f"\nPublished {data.period.label} in {run.folder}")
    for reason, count in data.rejected_counts.items():
        log.info(f"  {count:,} rejected from {reason}")
    lists: dict[object, list[dict[str, Any]]] = {}
    for row in run.frame("recommendations").where(F.col(RANK) <= _PLACES_SHOWN).head(500 * _PLACES_SHOWN):
        lists.setdefault(row[USER], []).append(row.asDict())
    users = list(lists)[len(lists) // (2 * _USERS_SHOWN) :: max(len(lists) // _USERS_SHOWN, 1)][:_USERS_SHOWN]
    for user, name in zip(users, data.user_labels(users), strict=True):
        _show_list(f"User {name}", lists[user], data.catalogue)
    if fallback := [place for place in run.read("fallback").to_pylist() if place.get(MARKET) is None]:
        _show_list("An unknown visitor", fallback, data.catalogue)


def _show_list(owner: str, places: list[dict[str, Any]], catalogue: Catalogue) -> None:
    log.info(f"\n{owner:<45} {SCORE:>7}  {SOURCE * (SOURCE in places[0])}".rstrip())
    for place in places[:_PLACES_SHOWN]:
        label, own = (" ".join(x.split()) for x in catalogue.labels_of([place[ITEM], place.get(BECAUSE)]))
        has_other = place.get(BECAUSE) not in (None, place[ITEM])
        reason = place.get(SOURCE, "") + f"; goes with {own}" * has_other
        log.info(f"  {place[RANK]}. {label:<40.40} {place[SCORE]:7.3g}  {reason}".rstrip())
