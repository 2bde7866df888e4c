"""The section `[evaluation]`."""

from typing import Annotated, Final, Literal, Self

from pydantic import Field, model_validator

from recs_core.config.section import Finite, Section
from recs_core.config.sources import Source

PRESENT: Final = "present"  # The name that the lists in `evaluation.recommendations` have among the models.
ModelName = Literal[
    "fire", "dfm", "als", "bias", "popular", "trending", "repeats", "knn", "ease", "covisits", "present"
]
TaskName = Literal["next_item", "rest_of_basket", "bought_together", "audiences", "in_context"]


class EvaluationSettings(Section):
    """For [backtests and tuning](evaluation.md)."""

    models: list[ModelName] = Field(["fire", "dfm", "als", "knn", "covisits", "trending", "popular"])
    """[The models](evaluation.md#models) to compare. Where lists may hold seen items, the default has
    `"repeats"` too. Tuning takes the first that is no baseline."""
    tasks: list[TaskName] | None = None
    """[The other jobs](evaluation.md#other-jobs) to measure. Unset, those that the config and the log call
    for."""
    varieties: list[Annotated[float, Field(ge=0, le=1)]] = Field([0, 0.15, 0.3, 0.5, 1])
    """The values of `output.variety` that the report draws. `[]` saves that time."""
    periods: int = Field(1, ge=1, le=1000)
    """How many periods to test or validate on."""
    k: list[Annotated[int, Field(ge=1, le=10_000)]] = Field([5, 10, 20], min_length=1)
    """List lengths to measure. Verdicts and tuning go by the one nearest to 10."""
    min_weight: Finite | None = None
    """A test event below this weight is not a hit. By default, any weight above 0 is."""
    where: str | None = None
    """SQL on the events' columns: only these test events are hits."""
    test: Source | None = None
    """A fixed test table with the events' columns, in place of the next period."""
    candidates: Literal["catalogue", "rated"] = "catalogue"
    """`"catalogue"` ranks all items, and `"rated"` orders each user's own test items."""
    recommendations: Source | None = None
    """A table of `user`, `item` and `rank` from your present system, to measure beside the models."""
    als: dict[str, bool | int | float | str] = Field({})
    """Handed to MLlib's ALS, such as `{ rank = 32, regParam = 0.05 }`."""
    trials: int = Field(60, ge=1)
    """How many settings tuning tries. With the ranker each takes two fits, so 15 is a fair start."""

    @property
    def headline_k(self) -> int:
        """The list length in `k` that is nearest to 10. Tuning and the report's verdicts compare at it."""
        return min(sorted(self.k), key=lambda k: abs(k - 10))

    @property
    def compared(self) -> list[str]:
        """The names of the models to measure, with the team's present system if its lists are given."""
        if self.recommendations and PRESENT not in self.models:
            return [*self.models, PRESENT]
        return [*self.models]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        """Refuse a backtest with nothing to measure, with repeated values, or without the lists it names."""
        if PRESENT in self.models and not self.recommendations:
            raise ValueError("the model 'present' needs evaluation.recommendations, the table of its lists")
        if not (self.models or self.recommendations):
            raise ValueError("name at least one model")
        if len(set(self.models)) < len(self.models) or len(set(self.k)) < len(self.k):
            raise ValueError("models and k may hold each value once")
        return self
