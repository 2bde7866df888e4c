"""The whole config: the core's sections with the rules' keys, each model's section, and the backtest's."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeAlias

from pydantic import Field, create_model, model_validator

from dfm_spark.model import DFM
from fire_spark.model import FIRE
from recs_core.config import Config, Finite, Section, Source
from recs_core.config.settings import section_type
from recs_core.exports import defined_in
from recs_core.model import Model
from recs_core.rules.rule import rule_keys, rules_of

MODELS: dict[str, Model] = {
    x.name: x for x in (FIRE, DFM, *defined_in("recs_models")) if isinstance(x, Model)
}


PRESENT = "present"  # Stands for `evaluation.recommendations`.
ModelName: TypeAlias = Literal[(*MODELS, PRESENT)]  # type: ignore[valid-type]
TaskName: TypeAlias = Literal["next_item", "rest_of_basket", "bought_together", "audiences", "in_context"]


class EvaluationSettings(Section):
    """For [backtests and tuning](evaluation.md)."""

    models: list[ModelName] = Field(["fire", "dfm", "als", "knn", "trending", "popular"])
    """[The models](evaluation.md#models) to compare. Tuning takes the first that is no baseline."""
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
        return min(sorted(self.k), key=lambda k: abs(k - 10))

    @property
    def compared(self) -> list[str]:
        """The models, with the present system if there is one."""
        return list(dict.fromkeys([*self.models, *[PRESENT] * bool(self.recommendations)]))

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if PRESENT in self.models and not self.recommendations:
            raise ValueError("the model 'present' needs evaluation.recommendations, the table of its lists")
        if not (self.models or self.recommendations):
            raise ValueError("name at least one model")
        if len(set(self.models)) < len(self.models) or len(set(self.k)) < len(self.k):
            raise ValueError("models and k may hold each value once")
        return self


def _sections() -> dict[str, Any]:
    sections: dict[str, Any] = {
        model.name: (model.settings, model.settings()) for model in MODELS.values() if model.settings
    }
    for name, keys in rule_keys().items():
        field = Config.model_fields[name]
        base = section_type(field)
        assert base is not None
        extended = create_model(
            base.__name__, __base__=base, __doc__=base.__doc__, __module__=__name__, **keys
        )
        globals()[base.__name__] = extended  # Where pickle looks for it.
        sections[name] = (extended, extended()) if field.default else (extended | None, None)
    return sections


_Sections = Config if TYPE_CHECKING else create_model("Sections", __base__=Config, **_sections())


class Settings(_Sections):  # type: ignore[misc, valid-type]
    """A whole config. Sections may be given as dicts: `Settings(fire={"rank": 64})`."""

    evaluation: EvaluationSettings = EvaluationSettings()

    @model_validator(mode="after")
    def _rules_have_what_they_need(self) -> Self:
        for rule in rules_of(self):
            rule.check(self)
        return self
