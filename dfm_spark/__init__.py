"""DFM: a factorization machine whose embeddings are bit codes (Liu et al., IJCAI 2018)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dfm_spark.api import DfmModel, fit, load
    from dfm_spark.codes import Codes

__all__ = ["Codes", "DfmModel", "fit", "load"]


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `Codes` works where Spark is not installed."""
    if name not in __all__:
        raise AttributeError(f"dfm_spark has no {name!r}. It has: {', '.join(__all__)}.")
    module = "dfm_spark.codes" if name == "Codes" else "dfm_spark.api"
    return getattr(import_module(module), name)
