"""The table `changed`: the users whose list differs from the previous run's."""

from pyspark.sql import DataFrame

from recs_core.columns import USER
from recs_core.dataset.dataset import Dataset
from recs_core.runs.erasure_notes import noted_users
from recs_core.storage.differences import keys_whose_list_differs, keys_with_a_list
from recs_core.storage.entries import Entry


def add_changed_users(run: Entry, previous: Entry | None, data: Dataset) -> None:
    """Add `changed` to a draft run whose lists are written, and name in its manifest the run compared with.

    Without a previous run whose user ids have the same type, every list counts as changed.
    """
    with data.timer.step("changed") as step:
        lists = run.frame("recommendations")
        if previous is not None and _user_type(previous.frame("recommendations")) == _user_type(lists):
            users = _users_with_another_list(previous, lists, data)
            run.manifest["changed_since"] = previous.name
        else:
            users = keys_with_a_list(lists, USER)
            run.manifest["changed_since"] = None
        step.sizes(users=run.write("changed", users))


def _users_with_another_list(previous: Entry, lists: DataFrame, data: Dataset) -> DataFrame:
    """Return the users whose list is new, different or gone, without those whom no table may name."""
    users = keys_whose_list_differs(previous.frame("recommendations"), lists, USER)
    for absent_users in data.absent_users:
        users = absent_users.remove_from(users)
    # The previous run may hold users who were forgotten for one night, and whom only its notes still name.
    # One who has come back since has a list, and stays.
    forgotten_earlier = noted_users(previous)
    if forgotten_earlier:
        returned = forgotten_earlier.rows_in(users).join(lists, USER, "left_semi")
        users = forgotten_earlier.remove_from(users).union(returned)
    return users


def _user_type(lists: DataFrame) -> str:
    return lists.schema[USER].dataType.simpleString()
