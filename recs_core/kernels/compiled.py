"""The one way a kernel is compiled: serial, and once per machine."""

import hashlib
import inspect
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, which lets them use vector instructions. Infinities keep their meaning.
_OPTIONS = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}


def kernel(function: F) -> F:
    previous = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = _cache_folder(Path(inspect.getfile(function)).parent, previous)
    try:
        return numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # No folder is writable, as in some containers.
        return numba.njit(function, **_OPTIONS)
    finally:
        numba.config.CACHE_DIR = previous


@cache
def _cache_folder(kernels: Path, chosen: str) -> str:
    # numba misses a change to a function called from another file, so the folder is named after all of them.
    sources = sorted([*kernels.glob("*.py"), *Path(__file__).parent.glob("*.py")])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    return os.path.join(chosen or os.path.expanduser("~/.cache"), "fire-spark", digest)
