"""The decorators that make kernels: serial numba functions that are compiled once per machine.

Compiled code is cached on disk, in a folder named after a hash of the source. That takes private names of
numba, and no other module uses any.
"""

import fcntl
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numba
from numba.core import caching

F = TypeVar("F", bound=Callable[..., Any])

_NUMBA_OPTIONS = {
    "nogil": True,
    # Sums may be reordered, which lets them use vector instructions. Infinities keep their meaning.
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",  # A division by zero gives infinity or NaN, and raises nothing.
}


def kernel(function: F) -> F:
    """Compile a function that allocates no arrays, with numba and a cache on disk.

    numba's counting of references to arrays is turned off, since it can cost more than the function's work.
    """
    return _compile(function, counts_references=False)


def allocating_kernel(function: F) -> F:
    """Compile a function that may allocate arrays, which numba frees by counting references to them."""
    return _compile(function, counts_references=True)


def _compile(function: F, counts_references: bool) -> F:
    """Wrap a function so that its first call loads it from our cache, or else compiles and saves it.

    `counts_references` turns on numba's runtime, `_nrt`, without which compiled code cannot allocate arrays.
    """
    compiled = numba.njit(function, **_NUMBA_OPTIONS, _nrt=counts_references)
    # numba raises this if no cache folder is writable, as in some containers. Each process then compiles.
    with suppress(RuntimeError):
        compiled._cache = _FunctionCache(function)
    # A task's closure may name a kernel. numba would pickle its source, which each worker would then compile
    # without the cache. Pickled by name, it is imported.
    compiled.__reduce_ex__ = lambda protocol: function.__qualname__
    return compiled


class _HomeLocator(caching.InTreeCacheLocator):
    """Finds a kernel's cache folder, under the user's home, by the hash of the source.

    numba's own locators go by the source's path, which changes each time that Spark unpacks the code.
    """

    def get_cache_path(self) -> str:
        """Tell numba the folder for a kernel's compiled code, which is named after a hash of the source.

        The source's path would not do, since it changes each time that Spark unpacks the code.
        """
        kernel_folder = Path(self._py_file).parent
        return os.path.join(self.cache_root(), _source_hash(kernel_folder))

    def cache_root(self) -> str:
        """Return the folder for all compiled kernels, under `NUMBA_CACHE_DIR` if set, or else ~/.cache."""
        user_cache = numba.config.CACHE_DIR or os.path.expanduser("~/.cache")
        return os.path.join(user_cache, "fire-spark")

    def get_source_stamp(self) -> int:
        """Return a constant in place of the file's time, since a changed source gets another folder.

        numba discards cached code whose stamp differs, and the time changes whenever Spark unpacks the code.
        """
        return 0


class _TemporaryLocator(_HomeLocator):
    """Finds the cache in the temporary folder, for a worker whose home cannot be written, as on YARN."""

    def cache_root(self) -> str:
        """Create a folder that only this user can access, and refuse an existing one that is not so.

        It holds the compiled kernels of a worker whose home cannot be written, as on YARN.
        """
        root = Path(tempfile.gettempdir(), f"fire-spark-{os.getuid()}")
        root.mkdir(mode=0o700, exist_ok=True)
        status = root.lstat()
        has_other_owner = status.st_uid != os.getuid()
        is_open_to_others = status.st_mode & (stat.S_IRWXG | stat.S_IRWXO) != 0
        if has_other_owner or is_open_to_others:
            raise PermissionError(f"Others can write to {root}, and what lies there would be run.")
        return str(root)


class _CompiledCodeStore(caching.CompileResultCacheImpl):
    """numba's store of compiled code. It uses the first of our locators whose folder is writable."""

    _locator_classes: ClassVar = [_HomeLocator, _TemporaryLocator]


class _FunctionCache(caching.FunctionCache):
    """numba's cache of one function, with our store."""

    _impl_class = _CompiledCodeStore

    def load_overload(self, *arguments: Any) -> Any:
        """Load the code for one signature. A damaged cache, as after a power cut, is made anew."""
        try:
            return super().load_overload(*arguments)
        except Exception:  # Unpickling raises errors of many kinds.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        """Save the code for one signature under a file lock.

        Without the lock, two processes could give two signatures the same file, and mix up their code.
        """
        lock_path = os.path.join(self.cache_path, ".lock")
        with suppress(OSError), open(lock_path, "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            super().save_overload(*arguments)


@cache
def _source_hash(kernel_folder: Path) -> str:
    """Hash the sources in a kernel's folder and in this one, since a kernel embeds those that it calls.

    The hash names the folder of compiled code, so that an edit or another numba compiles afresh.
    """
    numerics_folder = Path(__file__).parent
    sources = sorted(kernel_folder.glob("*.py")) + sorted(numerics_folder.glob("*.py"))
    content = b"".join(path.read_bytes() for path in sources)
    return hashlib.sha256(numba.__version__.encode() + content).hexdigest()[:16]
