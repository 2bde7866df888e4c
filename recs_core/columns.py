"""The names of the columns that more than one module uses."""

# Events, and the user and item tables.
USER = "user"
ITEM = "item"
TIME = "time"  # Microseconds since 1970, UTC.
WEIGHT = "weight"
SEEN = "seen"  # Whether an event makes its item count as seen, by `events.seen`.
IS_TARGET = "aimed"  # Whether an event may be a label for the ranker, by `ranker.where`.
KIND = "kind"  # What a user did, by `events.kind`, such as "cart".
DELIVERED = "delivered"  # When an event's file was written.
APPENDED = "appended"  # When the event was added to the history.
IS_NEW = "is_new"  # Whether the run that is being updated lacked the event.
CONTEXT = "context"  # A prefix: the events have context0, context1 and so on.
ID = "id"
LABEL = "label"  # The text that summaries and reports show for a user or an item.
MARKET = "market"
BASKET = "basket"
POSITION = "position"  # Of an item in a basket.
PRICE = "price"
PUBLISHED = "published"  # When an item appeared, by `items.published`, in microseconds.
FINGERPRINT = "fingerprint"  # A hash of a row's features.
SIGNAL = "signal"  # A prefix: the items have signal0 and so on, for `ranker.signals`.
MEMBERS = "members"  # How many users or items share a profile.
COPIES = "copies"  # How many rows of the source an event stands for.

# Published tables.
RANK = "rank"
SCORE = "score"
SOURCE = "source"
BECAUSE = "because"
STRENGTH = "because_strength"
SIMILAR_ITEM = "similar_item"
OTHER_ITEM = "other_item"
GROUP = "group"  # The value of `lists.NAME.per` that a list is for.
GROUP_RANK = "group_rank"
ARM = "arm"  # In an experiment: "model" or "control".

# The table of rejected rows.
TABLE = "table"  # The config section of the table that the row came from.
REASON = "reason"  # Why the row is rejected. While rows are being checked, a usable row has null.
ROW = "row"  # The columns that the settings use, as JSON. Null for a malformed line.
FILE = "file"
ROW_NUMBER = "row_number"  # Among the rows of a CSV or JSON file, from 1.
