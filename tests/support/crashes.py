"""A job's death at a chosen change to the store. From then on it changes nothing, not even to clean up."""

from contextlib import contextmanager, suppress
from itertools import count

import pytest

from recs_core.storage.location import Location

_CHANGES = ("write_text", "write_table", "replace_json", "delete")


class Died(OSError):
    pass


@contextmanager
def dying(when):
    """`when(number, path)` picks the change. Yields a list that gets the changes that did not happen."""
    numbers, lost = count(), []

    def mortal(change):
        def run(location, *arguments):
            if lost or when(next(numbers), str(location)):
                lost.append(str(location))
                raise Died
            return change(location, *arguments)

        return run

    with pytest.MonkeyPatch.context() as patch, suppress(Died):
        for name in _CHANGES:
            patch.setattr(Location, name, mortal(getattr(Location, name)))
        yield lost
