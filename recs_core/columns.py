"""Column names that cross a module's border."""

# Events, and the user and item tables.
USER = "user"
ITEM = "item"
TIME = "time"  # Microseconds since 1970, UTC.
WEIGHT = "weight"
SEEN = "seen"
IS_TARGET = "aimed"  # Whether the ranker aims for an event.
DELIVERED = "delivered"  # When an event's file was written.
APPENDED = "appended"  # When the event store took it.
CONTEXT = "context"  # In the events, followed by a number.
ID = "id"
LABEL = "label"
MARKET = "market"
BASKET = "basket"
POSITION = "position"  # Of an item in a basket.
PRICE = "price"
FINGERPRINT = "fingerprint"  # A hash of a row's features.
SIGNAL = "signal"  # In the items table, followed by a number.
MEMBERS = "members"
COPIES = "copies"  # How many rows of the source an event stands for.
BRIEF_ROW = "brief_row"  # A rejected row, with only the columns that the settings use.

# Published tables.
RANK = "rank"
SCORE = "score"
SOURCE = "source"
BECAUSE = "because"
STRENGTH = "because_strength"
SIMILAR_ITEM = "similar_item"
OTHER_ITEM = "other_item"
TABLE = "table"
REASON = "reason"
ROW = "row"
