"""Names of the columns and of the segment that several modules of the backtest use."""

SEGMENT = "segment"  # Which cases a metric is of: a kind of user or of item, or a task.
ALL_USERS = "all"  # The segment that has every test user with all of their hits.

ITEM_COUNT = "item_count"  # How many distinct items a user had in training. A new user has 0.
ITEM_INDEX = "item_index"  # An item's index in the training catalogue.
