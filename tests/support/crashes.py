"""A job's death at a chosen change to the store. After that it changes nothing, not even to clean up."""

from contextlib import contextmanager, suppress
from itertools import count

import pytest

from recs_core.storage.location import Location

_CHANGING_METHODS = ("write_text", "write_table", "replace_json", "delete")


class Died(OSError):
    pass


@contextmanager
def dying(is_fatal):
    """Kill the block at the first change for which `is_fatal(number, path)` holds. Changes count from 0.

    Yields a list that gets the paths of the changes that did not happen.
    """
    numbers = count()
    lost_changes = []

    def failing_after_death(method):
        def change(location, *arguments):
            if lost_changes or is_fatal(next(numbers), str(location)):
                lost_changes.append(str(location))
                raise Died
            return method(location, *arguments)

        return change

    with pytest.MonkeyPatch.context() as patch, suppress(Died):
        for name in _CHANGING_METHODS:
            patch.setattr(Location, name, failing_after_death(getattr(Location, name)))
        yield lost_changes
