"""The settings that tuning may change in each model, and the parts of FIRE that a backtest leaves out."""

from typing import Any, NamedTuple

from recs_core.columns import ITEM, USER
from recs_core.config.settings import Settings

_HALF_LIVES_IN_DAYS = [4, 8, 15, 30, 60, 120, 365]


class Range(NamedTuple):
    """The numbers that tuning may try for a setting."""

    low: float
    high: float
    log: bool = True  # Whether they are drawn evenly on a log scale.


SearchSpace = dict[str, Range | list[Any]]  # A range or a list of values, by each setting's dotted key.


class SearchSpaces(NamedTuple):
    """A model's tunable settings, by what a change costs."""

    needs_fit: SearchSpace
    blend: SearchSpace  # `Model.with_blend` applies these to a model that is fitted already.


def search_spaces(model_name: str, settings: Settings) -> SearchSpaces:
    """Return what tuning may change in "fire" or "dfm". Settings that could have no effect are left out."""
    spaces_of = {"fire": _fire_spaces, "dfm": _dfm_spaces}[model_name]
    return spaces_of(settings)


def ablations(model_name: str, settings: Settings) -> dict[str, dict[str, Any]]:
    """Return the changes to the settings that leave out each part of a fixed blend, by the part's name.

    The report shows the NDCG without each part. Only FIRE has such parts.
    """
    if model_name != "fire":
        return {}
    # "history" is P3, the items that go with the user's own. "repeats" is the user's own items.
    changes: dict[str, dict[str, Any]] = {"history": {"fire.history_weight": 0}}
    for side in _sides_with_features(settings):
        changes[f"{side} features"] = {f"fire.{side}_side.weight": 0}
    changes["repeats"] = {"fire.repeat_weight": 0}
    changes["trend"] = {"fire.trend_weight": 0, "fire.trend_power": 0}
    return changes


def _fire_spaces(settings: Settings) -> SearchSpaces:
    """Return the values that tuning may try for FIRE's settings, by their dotted keys.

    Those in `needs_fit` change the graphs or the singular vectors. Those in `blend` only weigh the terms of
    the score, and are applied to a fitted model. A list has choices, and a `Range` is on a log scale by
    default.
    """
    needs_fit: SearchSpace = {}
    blend: SearchSpace = {}
    if settings.events.time:
        needs_fit["fire.half_life_days"] = _HALF_LIVES_IN_DAYS
    needs_fit["fire.rank"] = [16, 32, 64, 128, 256]
    for side in _sides_with_features(settings):
        # The least cosine at which two users' or two items' features count as similar.
        needs_fit[f"fire.{side}_side.threshold"] = [0.3, 0.55, 0.6, 0.9]
        blend[f"fire.{side}_side.weight"] = Range(low=0.01, high=3)
    blend["fire.low_pass"] = Range(low=0.01, high=3)  # The weight of the singular vectors' term.
    blend["fire.trend_weight"] = Range(low=0.01, high=5)
    # How strongly the trend multiplies the personal score.
    blend["fire.trend_power"] = Range(low=0, high=1, log=False)
    if settings.allows_repeats:  # A list may hold items that its user has had.
        blend["fire.repeat_weight"] = Range(low=0.01, high=30)
    if settings.events.time:
        blend["fire.trend_half_life_days"] = Range(low=1, high=60)
    return SearchSpaces(needs_fit, blend)


def _dfm_spaces(settings: Settings) -> SearchSpaces:
    """Return the values that tuning may try for DFM's settings, by their dotted keys.

    Each of them changes training, so all need a new fit, and the `blend`, which would not, is empty. A list
    has choices, and a `Range` is searched on a log scale.
    """
    needs_fit: SearchSpace = {}
    if settings.events.time:
        needs_fit["dfm.half_life_days"] = _HALF_LIVES_IN_DAYS
    if _sides_with_features(settings):  # The users or the items have features.
        needs_fit["dfm.side_weight"] = Range(low=0.1, high=2)  # How much those count, where an id counts 1.
    if settings.dfm.objective == "rating":  # `scale` is what one agreeing bit of two codes adds to a score.
        needs_fit["dfm.scale"] = Range(low=0.01, high=1)
        needs_fit["dfm.penalty"] = Range(low=0.1, high=30)  # The ridge on the features' weights.
    else:
        # Two equal codes add scale · bits, which must be of the order of a chosen item's target, 1.
        needs_fit["dfm.scale"] = Range(0.1 / settings.dfm.bits, 1.5 / settings.dfm.bits)
        # How much more a chosen item counts than one that was passed over.
        needs_fit["dfm.confidence"] = Range(low=1, high=300)
    return SearchSpaces(needs_fit, blend={})


def _sides_with_features(settings: Settings) -> list[str]:
    """List those of "user" and "item" whose table has features."""
    tables = {USER: settings.users, ITEM: settings.items}
    return [side for side, table in tables.items() if table and table.features]
