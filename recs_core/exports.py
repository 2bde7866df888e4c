"""Finding names by import: a package's public ones on first use, and what a package's modules define."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from inspect import isabstract
from pkgutil import iter_modules
from typing import Any


def on_demand(**modules: str) -> Callable[[str], Any]:
    """Make a package's `__getattr__`, so that importing one of its kernels does not bring in Spark."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"The package has no {name!r}. It has: {', '.join(modules)}.")
        return getattr(import_module(modules[name]), name)

    return find


def defined_in(package: str) -> list[Any]:
    """Return the values of all the package's modules, so that a model, a rule or a sink needs no listing."""
    names = sorted(module.name for module in iter_modules(import_module(package).__path__))
    return [value for name in names for value in vars(import_module(f"{package}.{name}")).values()]


@cache
def subclasses_in(package: str, base: type) -> list[Any]:
    kinds = (x for x in defined_in(package) if isinstance(x, type) and base in x.__mro__[1:])
    return list(dict.fromkeys(kind for kind in kinds if not isabstract(kind)))
