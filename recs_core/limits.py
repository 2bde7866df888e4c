"""Sizes past which a job refuses to start its heavy work. Each bounds something that the driver holds."""

from typing import NamedTuple

from recs_core.errors import InputError


class Limit(NamedTuple):
    """The largest allowed size of something, and what to tell a user who exceeds it."""

    most: int
    unit: str  # Follows the size in the message.
    advice: str

    def check(self, size: float, subject: str) -> None:
        """Raise an `InputError` if `size` is above this limit, before the driver has to hold that much.

        `subject` names what has that size, and starts the message, as in "The log".
        """
        if size > self.most:
            raise InputError(
                f"{subject} has {size:,.0f} {self.unit}, and the limit is {self.most:,}. {self.advice}"
            )


ITEMS = Limit(20_000_000, "items", "Check events.item, or leave rare items out with events.where.")
FACTORS = Limit(2_000_000_000, "numbers", "Lower that setting, or leave rare items out with events.where.")
PROFILES = Limit(
    5_000_000, "distinct rows of features", "Leave out the columns that differ for almost every row."
)
FEATURE_VALUES = Limit(1_000_000, "distinct values", "Make it coarser, or leave it out of the features.")
VECTOR_LENGTH = Limit(8192, "numbers in a vector", "Use a smaller embedding.")
VECTOR_NUMBERS = Limit(2_000_000_000, "numbers in its distinct vectors", "Use a smaller embedding.")
CONTEXT_VALUES = Limit(
    100_000, "values or more", "Make it coarser in events.context, as hour(time) does for a time."
)
GRAPH_ENTRIES = Limit(2_000_000_000, "entries at most", "Give it fewer neighbours; 0 keeps all.")
RANKER_ENTRIES = Limit(
    2_000_000_000, "entries at most", "Leave rare items out with events.where, or set ranker.enabled = false."
)
MARKETS = Limit(4000, "markets or more", "Group them, or block single pairs with output.exclude.")
