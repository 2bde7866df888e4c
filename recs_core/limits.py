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


ITEMS = Limit(
    most=20_000_000, unit="items", advice="Check events.item, or leave rare items out with events.where."
)
LISTED_ITEMS = ITEMS._replace(advice="Check items.id, or leave items out with items.where.")
FACTORS = Limit(
    most=2_000_000_000,
    unit="numbers",
    advice="Lower that setting, or leave rare items out with events.where.",
)
PROFILES = Limit(
    most=5_000_000,
    unit="distinct rows of features",
    advice="Leave out the columns that differ for almost every row.",
)
FEATURE_VALUES = Limit(
    most=1_000_000, unit="distinct values", advice="Make it coarser, or leave it out of the features."
)
VECTOR_LENGTH = Limit(most=8192, unit="numbers in a vector", advice="Use a smaller embedding.")
VECTOR_NUMBERS = Limit(
    most=2_000_000_000, unit="numbers in its distinct vectors", advice="Use a smaller embedding."
)
CONTEXT_VALUES = Limit(
    most=100_000,
    unit="values or more",
    advice="Make it coarser in events.context, as hour(time) does for a time.",
)
KINDS = Limit(
    most=16, unit="values or more", advice="Group them by SQL, such as CASE WHEN … THEN 'view' ELSE … END."
)
GRAPH_ENTRIES = Limit(
    most=2_000_000_000, unit="entries at most", advice="Give it fewer neighbours; 0 keeps all."
)
RANKER_ENTRIES = Limit(
    most=2_000_000_000,
    unit="entries at most",
    advice="Leave rare items out with events.where, or set ranker.enabled = false.",
)
MARKETS = Limit(
    most=4000, unit="markets or more", advice="Group them, or block single pairs with output.exclude."
)
GROUPS = Limit(
    most=1000, unit="values", advice="Choose a coarser column, or narrow the list by its eligible."
)
