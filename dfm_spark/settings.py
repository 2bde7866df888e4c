"""The section `[dfm]`."""

from typing import ClassVar, Literal

from pydantic import Field

from recs_core.config import Config, Days, Weight
from recs_core.config.settings import ContextSettings, feature_keys
from recs_core.errors import InputError, choices


class DfmSettings(ContextSettings):
    """[DFM's formulas](dfm.md#formulas) show where each of these enters."""

    objective: Literal["ranking", "rating"] = "ranking"
    """`"ranking"` learns which items users choose. `"rating"` predicts `events.weight`."""
    bits: int = Field(64, ge=8, le=256, multiple_of=8)
    """The length of a code: a multiple of 8, up to 256. Longer codes rank better and train more slowly."""
    session: int = Field(0, ge=0, le=50)
    """How many of the user's preceding items are features, up to 50. Needs `events.time`."""
    rerank: int = Field(200, ge=0, le=10_000)
    """How many of the best items by code the real-valued model puts in order. 0 uses the codes alone."""
    half_life_days: Days = 60
    """For ranking, an event counts half after so many days."""
    warm_start: bool = True
    """[Start from an earlier period's run](operations.md#warm-starts)."""
    scale: float | None = Field(None, ge=1e-6, le=1e3)
    """What one agreeing bit adds to a score. Unset, this and the next two are chosen on held-out events."""
    confidence: Weight | None = None
    """For ranking, how much more a chosen item counts than one that was passed over."""
    penalty: Weight | None = None
    """How hard the features' weights are pulled to zero. Raise it to lean less on popularity."""
    balance: Weight | None = None
    """How hard the bits are pulled to be even and independent. By default 0.1 for ranking and 10 for
    ratings."""
    side_weight: float = Field(0.3, gt=0, le=100)
    """How much a user's or an item's features count together, where its id counts 1."""
    rounds: int = Field(8, ge=1, le=100)
    """The most rounds of training on the codes."""

    blend_keys: ClassVar = ("rerank",)

    @property
    def why_not_ranked(self) -> str | None:
        return "the scores are predicted ratings" if self.objective == "rating" else None

    @property
    def has_state_per_event(self) -> bool:
        return self.session > 0


# These leave the meaning of the factors as it is. Any other key of the section, present or future, does not.
_KEEP_FACTORS = {"rerank", "rounds", "warm_start", "context", "requests"}
WARM_START = {
    "model/factors": [
        *(f"dfm.{key}" for key in DfmSettings.model_fields if key not in _KEEP_FACTORS),
        *("events.weight", "events.repeats", "events.context"),
        *feature_keys("users"),
        *feature_keys("items"),
    ]
}


def check(settings: Config) -> None:
    dfm, events = settings.value("dfm"), settings.events
    if dfm.objective == "rating" and not events.weight:
        raise InputError("dfm.objective = 'rating' needs events.weight, the column that holds the ratings.")
    if dfm.session and not events.time:
        raise InputError("dfm.session needs events.time, to tell which items came before an event.")
    if (dfm.context or dfm.requests) and not events.context:
        raise InputError("dfm.context and dfm.requests need events.context, the contexts to learn from.")
    for name in dfm.context.keys() - events.named_contexts.keys():
        raise InputError(
            f"dfm.context.{name} is not in events.context. {choices(name, events.named_contexts)}"
        )
