"""Column names that cross a module's border."""

# Events, and the user and item tables.
USER = "user"
ITEM = "item"
TIME = "time"  # Microseconds since 1970, UTC.
WEIGHT = "weight"
ID = "id"
LABEL = "label"
ELIGIBLE = "eligible"
FINGERPRINT = "fingerprint"  # A hash of a row's features.
MEMBERS = "members"

# Published tables.
RANK = "rank"
SCORE = "score"
SOURCE = "source"
BECAUSE = "because"
SIMILAR_ITEM = "similar_item"
TABLE = "table"
REASON = "reason"
ROW = "row"
