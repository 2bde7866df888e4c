"""The table `changed`: the users with a list that differs from the previous run's."""

from functools import reduce

from pyspark.sql import DataFrame

from recs_core.columns import USER
from recs_core.dataset.dataset import Dataset
from recs_core.inputs.id_sets import without_any_of
from recs_core.runs.contents import RemadeLists
from recs_core.runs.erasure_notes import noted_users
from recs_core.runs.user_tables import LISTS, holds_users_lists
from recs_core.storage.differences import keys_whose_list_differs, keys_with_a_list
from recs_core.storage.entries import Entry


def add_changed_users(run: Entry, previous: Entry | None, data: Dataset, remade: RemadeLists | None) -> None:
    """Add `changed` to a draft run whose lists are written, and name in its manifest the run compared with.

    Without a previous run whose user ids have the same type, every list counts as changed.
    """
    with data.timer.step("changed") as step:
        lists = run.frame(LISTS)
        old_lists = previous.frame(LISTS) if previous else lists
        if previous is None or old_lists.schema[USER].dataType != lists.schema[USER].dataType:
            users = keys_with_a_list(lists, USER)
            run.manifest["changed_since"] = None
        else:
            # The carried lists need no comparison.
            compared = remade if remade and remade.earlier.name == previous.name else None
            tables = sorted(filter(holds_users_lists, run.manifest["rows"] | previous.manifest["rows"]))
            by_table = [_users_whose_rows_differ(table, previous, run, compared) for table in tables]
            users = reduce(lambda some, more: some.union(more).distinct(), by_table)
            users = _that_may_be_named(users, previous, lists, data)
            run.manifest["changed_since"] = previous.name
        step.sizes(users=run.write("changed", users))


def _users_whose_rows_differ(
    table: str, previous: Entry, run: Entry, remade: RemadeLists | None
) -> DataFrame:
    """Compare a table of lists in two runs, of which one may lack it, for all users or the `remade`."""
    versions = [entry.frame(table) for entry in (previous, run) if table in entry.manifest["rows"]]
    if len(versions) == 1:
        return keys_with_a_list(versions[0], USER)
    old, new = versions
    if remade:
        old = remade.users.rows_in(old)
        new = remade.rows if table == LISTS else remade.users.rows_in(new)
    return keys_whose_list_differs(old, new, USER)


def _that_may_be_named(users: DataFrame, previous: Entry, lists: DataFrame, data: Dataset) -> DataFrame:
    """Remove the users in `events.forget`, and those whom `users.where` leaves out. No table names them."""
    users = without_any_of(data.absent_users, users)
    # A user need be in `events.forget` for only one night. After that, a note in each run that still holds
    # them says that they are to be erased. One who has come back since has a list, and stays.
    forgotten_earlier = noted_users(previous)
    if forgotten_earlier:
        returned = forgotten_earlier.rows_in(users).join(lists, USER, "left_semi")
        users = forgotten_earlier.remove_from(users).union(returned)
    return users
