"""What tuning may change in DFM. Every change needs a new fit."""

from recs_core.config import Config
from recs_core.model import HALF_LIVES, Range, SearchSpace, sides_with_features


def search_spaces(settings: Config) -> tuple[SearchSpace, SearchSpace]:
    dfm = settings.value("dfm")
    space: SearchSpace = {"dfm.half_life_days": HALF_LIVES} if settings.events.time else {}
    if sides_with_features(settings):
        space["dfm.side_weight"] = Range(0.1, 2)
    if dfm.objective == "rating":
        return space | {"dfm.scale": Range(0.01, 1), "dfm.penalty": Range(0.1, 30)}, {}
    return space | {"dfm.scale": Range(0.1 / dfm.bits, 1.5 / dfm.bits), "dfm.confidence": Range(1, 300)}, {}
