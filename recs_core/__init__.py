"""Everything that the two models share. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recs_core.config.loading import load_settings
    from recs_core.config.settings import Settings
    from recs_core.errors import InputError
    from recs_core.local.recommender import LocalRecommender
    from recs_core.runs.reading import Run, open_latest

__all__ = ["InputError", "LocalRecommender", "Run", "Settings", "load_settings", "open_latest"]

_MODULES = {
    "InputError": "recs_core.errors",
    "LocalRecommender": "recs_core.local.recommender",
    "Run": "recs_core.runs.reading",
    "Settings": "recs_core.config.settings",
    "load_settings": "recs_core.config.loading",
    "open_latest": "recs_core.runs.reading",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that importing `recs_core.numerics` does not import Spark."""
    if name not in _MODULES:
        raise AttributeError(f"recs_core has no {name!r}. It has: {', '.join(__all__)}.")
    return getattr(import_module(_MODULES[name]), name)
