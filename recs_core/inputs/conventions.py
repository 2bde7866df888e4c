"""What a job finds out about a source by itself. The history keeps it for a night that shows too little."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Conventions(NamedTuple):
    """How the events are written, where the settings do not say."""

    time_format: str | None = None  # A night whose days are all below 13 is read with it.
    # The keys of JSON that the settings use, as Spark's schema. A night that lacks one has nulls for it.
    json_schema: dict[str, Any] | None = None

    def as_json(self) -> dict[str, Any]:
        """Return the conventions that are known, by name."""
        return {name: value for name, value in self._asdict().items() if value is not None}


Recall = Callable[[], Conventions]  # Reads the history's conventions, which few sources need.
