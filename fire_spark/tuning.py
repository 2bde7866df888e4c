"""What tuning may change in FIRE, and the parts that a backtest leaves out in turn."""

from typing import Any

from recs_core.config import Config
from recs_core.model import HALF_LIVES, Range, SearchSpace, sides_with_features
from recs_core.rules.seen_items import allows_repeats


def search_spaces(settings: Config) -> tuple[SearchSpace, SearchSpace]:
    sides, is_timed = sides_with_features(settings), bool(settings.events.time)
    fitted: SearchSpace = {"fire.half_life_days": HALF_LIVES} if is_timed else {}
    fitted["fire.rank"] = [16, 32, 64, 128, 256]
    fitted |= {f"fire.{side}_side.threshold": [0.3, 0.55, 0.6, 0.9] for side in sides}
    blend: SearchSpace = {f"fire.{side}_side.weight": Range(0.01, 3) for side in sides}
    blend["fire.low_pass"] = Range(0.01, 3)
    blend["fire.trend_weight"] = Range(0.01, 5)
    blend["fire.trend_power"] = Range(0, 1, log=False)
    if allows_repeats(settings):
        blend["fire.repeat_weight"] = Range(0.01, 30)
    if is_timed:
        blend["fire.trend_half_life_days"] = Range(1, 60)
    return fitted, blend


def parts(settings: Config) -> dict[str, dict[str, Any]]:
    return {
        "history": {"fire.history_weight": 0},
        **{f"{side} features": {f"fire.{side}_side.weight": 0} for side in sides_with_features(settings)},
        "repeats": {"fire.repeat_weight": 0},
        "trend": {"fire.trend_weight": 0, "fire.trend_power": 0},
    }
