"""The section `[dfm]`."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from recs_core.config.section import Days, Section, Weight
from recs_core.config.sources import Source


class DfmSettings(Section):
    """[DFM's formulas](dfm.md#formulas) show where each of these enters."""

    context: dict[str, str | int | bool] = {}
    """The context to recommend for, such as `{ device = "phone" }`."""
    requests: Source | None = None
    """A table with a user column, named `user` or as in the events, and a column per context:
    [a list for each row](dfm.md#contexts-and-sessions)."""
    objective: Literal["ranking", "rating"] = "ranking"
    """`"ranking"` learns which items users choose. `"rating"` predicts `events.weight`."""
    bits: int = Field(64, ge=8, le=256, multiple_of=8)
    """The length of a code: a multiple of 8, up to 256. Longer codes rank better and train more slowly."""
    session: int = Field(0, ge=0, le=50)
    """How many of the user's preceding items are features, up to 50. Needs `events.time`."""
    rerank: int = Field(200, ge=0, le=10_000)
    """How many of the best items by code the real-valued model puts in order. With 0 and
    `ranker.enabled = false`, the lists come from the codes alone."""
    half_life_days: Days = 60
    """For ranking, an event counts half after so many days."""
    trend_half_life_days: Days = 7
    """An event counts half toward an item's recent popularity after so many days. That popularity breaks
    ties, and is what `output.variety` works against."""
    warm_start: bool = True
    """Build on earlier runs, by [an update or a warm start](updates.md). `false` fits from nothing."""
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

    def default_context(self, names: Iterable[str]) -> dict[str, str | None]:
        """Return the values that `dfm.context` gives the contexts in `names`, as text, with None if unset.

        A user's list is made in this context, unless a request asks for another.
        """
        values = {name: _as_spark_text(value) for name, value in self.context.items()}
        return {name: values.get(name) for name in names}


def _as_spark_text(value: str | int | bool) -> str:
    """Write a value as Spark casts it to text, which is how the events' contexts are held."""
    return str(value).lower() if isinstance(value, bool) else str(value)
