"""The table `changed`: the users whose list differs from the previous run's."""

from pyspark.sql import DataFrame

from recs_core.columns import USER
from recs_core.dataset.dataset import Dataset
from recs_core.inputs.id_sets import without_any_of
from recs_core.runs.contents import RemadeLists
from recs_core.runs.erasure_notes import noted_users
from recs_core.runs.user_tables import LISTS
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
            if remade and remade.earlier.name == previous.name:  # The carried lists need no comparison.
                users = keys_whose_list_differs(remade.users.rows_in(old_lists), remade.rows, USER)
            else:
                users = keys_whose_list_differs(old_lists, lists, USER)
            users = _that_may_be_named(users, previous, lists, data)
            run.manifest["changed_since"] = previous.name
        step.sizes(users=run.write("changed", users))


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
