"""FIRE: time-decayed graph filters with side information (Xia et al., WWW 2022)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fire_spark.api import FireModel, fit, load

__all__ = ["FireModel", "fit", "load"]


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that importing `fire_spark.kernels` does not import Spark."""
    if name not in __all__:
        raise AttributeError(f"fire_spark has no {name!r}. It has: {', '.join(__all__)}.")
    return getattr(import_module("fire_spark.api"), name)
