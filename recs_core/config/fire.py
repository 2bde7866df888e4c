"""The section `[fire]`."""

from typing import Annotated, Literal

from pydantic import Field

from recs_core.config.section import Days, Finite, Section, Weight

Neighbours = Annotated[int, Field(ge=0, le=100_000)]


class SideSettings(Section):
    """The filter of similar users, or of similar items."""

    weight: Weight = 0.2
    """How much the likeness of this side's features counts in the score."""
    threshold: float = Field(0.6, ge=0, le=1)
    """The least cosine of two feature vectors that counts as similar. Raise it for closer matches."""
    neighbours: Neighbours = 300
    """How many similar profiles each profile keeps. 0 keeps all."""
    coefficients: list[Finite] = Field([0, 1], min_length=1)
    """The weights of oneself, of one's neighbours, of their neighbours, and so on."""


class ItemSideSettings(SideSettings):
    """The filter of similar items."""

    threshold: float = Field(0.55, ge=0, le=1)
    """The same, for items."""


class FireSettings(Section):
    """[FIRE's formulas](fire.md#formulas) show where each of these enters. The weights of the score's parts
    are the fixed blend. While [the ranker](ranker.md) is on, they only choose its candidates.
    """

    half_life_days: Days = 15
    """An event counts half after so many days. Shorten it where tastes move fast; `inf` turns decay off."""
    decay: Literal["exponential", "linear"] = "exponential"
    """`"exponential"`, or `"linear"`, under which an event counts next to nothing after two half-lives."""
    rank: int = Field(128, ge=1, le=2048)
    """How many broad patterns of taste (singular vectors) are found, up to 2,048. More are finer and
    slower."""
    svd_passes: int = Field(3, ge=1)
    """Passes over the data to find those patterns. More come nearer to the exact SVD."""
    neighbours: Neighbours = 300
    """How many of the items that share users with it each item keeps. 0 keeps all."""
    low_pass: Weight = 0.3
    """How much the broad patterns count beside the items that share users. Raise it for a sparse log."""
    max_user_items: int = Field(5000, ge=0)
    """Only so many of a user's heaviest items link items to each other, which costs their square. 0 counts
    all."""
    history_weight: Weight = 1.0
    """How much the items that go with the user's own count in the score."""
    repeat_weight: Weight = 0.0
    """How much the user's own items count. Raise it for [buying again](rules.md#buying-again)."""
    trend_weight: Weight = 0.2
    """How much an item's recent popularity adds to its score, for every user alike."""
    trend_power: float = Field(0.25, ge=0, le=10)
    """How strongly recent popularity scales the personal score: 0 not at all, and 1 in proportion."""
    trend_half_life_days: Days = 7
    """An event counts half toward recent popularity after so many days."""
    blend: Literal["scaled", "raw"] = "scaled"
    """`"scaled"` brings each part of a user's score to a top of 1 before it is weighed. `"raw"` is as
    published."""
    warm_start: bool = True
    """Build on earlier runs, by [an update or a warm start](updates.md). `false` fits from nothing."""
    user_side: SideSettings = SideSettings()
    item_side: ItemSideSettings = ItemSideSettings()
