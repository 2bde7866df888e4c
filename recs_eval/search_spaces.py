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
    """Return the changes that leave out each part of a model's fixed blend. Only FIRE has such parts."""
    if model_name != "fire":
        return {}
    changes: dict[str, dict[str, Any]] = {"history": {"fire.history_weight": 0}}
    for side in _sides_with_features(settings):
        changes[f"{side} features"] = {f"fire.{side}_side.weight": 0}
    changes["repeats"] = {"fire.repeat_weight": 0}
    changes["trend"] = {"fire.trend_weight": 0, "fire.trend_power": 0}
    return changes


def _fire_spaces(settings: Settings) -> SearchSpaces:
    needs_fit: SearchSpace = {}
    blend: SearchSpace = {}
    if settings.events.time:
        needs_fit["fire.half_life_days"] = _HALF_LIVES_IN_DAYS
    needs_fit["fire.rank"] = [16, 32, 64, 128, 256]
    for side in _sides_with_features(settings):
        needs_fit[f"fire.{side}_side.threshold"] = [0.3, 0.55, 0.6, 0.9]
        blend[f"fire.{side}_side.weight"] = Range(0.01, 3)
    blend["fire.low_pass"] = Range(0.01, 3)
    blend["fire.trend_weight"] = Range(0.01, 5)
    blend["fire.trend_power"] = Range(0, 1, log=False)
    if settings.allows_repeats:
        blend["fire.repeat_weight"] = Range(0.01, 30)
    if settings.events.time:
        blend["fire.trend_half_life_days"] = Range(1, 60)
    return SearchSpaces(needs_fit, blend)


def _dfm_spaces(settings: Settings) -> SearchSpaces:
    needs_fit: SearchSpace = {}
    if settings.events.time:
        needs_fit["dfm.half_life_days"] = _HALF_LIVES_IN_DAYS
    if _sides_with_features(settings):
        needs_fit["dfm.side_weight"] = Range(0.1, 2)
    if settings.dfm.objective == "rating":
        needs_fit["dfm.scale"] = Range(0.01, 1)
        needs_fit["dfm.penalty"] = Range(0.1, 30)
    else:
        needs_fit["dfm.scale"] = Range(0.1 / settings.dfm.bits, 1.5 / settings.dfm.bits)
        needs_fit["dfm.confidence"] = Range(1, 300)
    return SearchSpaces(needs_fit, blend={})


def _sides_with_features(settings: Settings) -> list[str]:
    """List those of "user" and "item" whose table has features."""
    tables = {USER: settings.users, ITEM: settings.items}
    return [side for side, table in tables.items() if table and table.features]
