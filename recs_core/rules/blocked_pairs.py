"""Leaving out given pairs of a user and an item."""

from pydantic import Field

from recs_core.config import Source
from recs_core.config.settings import PathOrSource
from recs_core.rules.rule import Rule


class BlockedPairs(Rule):
    """The pairs in a table are never recommended."""

    source: PathOrSource | None = Field(None, alias="output.exclude")
    """A path or table of user and item pairs never to recommend."""

    def barred_pairs(self) -> dict[str, Source]:
        return {"output.exclude": self.source} if self.source else {}
