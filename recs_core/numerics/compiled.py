"""The back end for numba: kernels are serial, and compiled once per machine. It alone uses private names."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numba
from numba.core import caching

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, which lets them use vector instructions. Infinities keep their meaning.
_OPTIONS = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}


def kernel(function: F) -> F:
    """Compile a function that makes no arrays, without the reference counts that can outweigh its work."""
    return _compiled(function, _nrt=False)


def allocating_kernel(function: F) -> F:
    return _compiled(function, _nrt=True)


def _compiled(function: F, **options: bool) -> F:
    compiled = numba.njit(function, **_OPTIONS, **options)
    with suppress(RuntimeError):  # No folder is writable, as in some containers.
        compiled._cache = _Cache(function)
    return compiled


class _ByContent(caching.InTreeCacheLocator):
    """A cache folder named after the code. numba's own goes by a path, which each unpacking changes."""

    def get_cache_path(self) -> str:
        return os.path.join(self.root(), _digest(Path(self._py_file).parent))

    def root(self) -> str:
        return os.path.join(numba.config.CACHE_DIR or os.path.expanduser("~/.cache"), "fire-spark")

    def get_source_stamp(self) -> int:
        return 0


class _WithoutAHome(_ByContent):
    """The same in the temporary folder, for a worker whose home cannot be written, as on YARN."""

    def root(self) -> str:
        root = Path(tempfile.gettempdir(), f"fire-spark-{os.getuid()}")
        root.mkdir(mode=0o700, exist_ok=True)
        if (found := root.lstat()).st_uid != os.getuid() or found.st_mode & 0o077:
            raise PermissionError(f"Others can write to {root}, and what lies there would be run.")
        return str(root)


class _Results(caching.CompileResultCacheImpl):
    """numba's store of compiled code, in our folder."""

    _locator_classes: ClassVar = [_ByContent, _WithoutAHome]


class _Cache(caching.FunctionCache):
    """numba's cache of one function, with our store."""

    _impl_class = _Results

    def save_overload(self, *arguments: Any) -> None:
        """Save one at a time. Two processes would give two signatures one file, and mix up their code."""
        with suppress(OSError), open(os.path.join(self.cache_path, ".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            super().save_overload(*arguments)


@cache
def _digest(kernels: Path) -> str:
    """Hash all the kernels' files, since a kernel holds the code of those that it calls."""
    sources = [*sorted(kernels.glob("*.py")), *sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
