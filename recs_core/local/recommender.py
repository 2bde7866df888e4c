"""`LocalRecommender`, as docs/visits.md describes it."""

import threading
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from typing import Any

import pyarrow as pa

from recs_core.errors import InputError
from recs_core.local.loaded_run import LoadedRun
from recs_core.local.run_folder import RunFolder, find_run

_MAX_TOP_N = 10_000
_MAX_RECENT_ITEMS = 1000


class LocalRecommender:
    """A job's latest run, served in this process with no Spark. Threads may share one instance."""

    def __init__(self, path: str | Path) -> None:
        """Load from a model's folder on a local disk, such as "out/fire", or from one run's folder."""
        self._path = Path(path).absolute()
        self._refreshing = threading.Lock()
        self._loaded = _load(find_run(self._path))

    @property
    def run(self) -> str:
        """The name of the run that is being served."""
        return self._loaded.run.name

    def recommend(
        self,
        user: Any = None,
        recent: Iterable[Any] | None = None,
        top_n: int | None = None,
        market: str | None = None,
    ) -> pa.Table:
        """Return item, rank and score for a known or unknown user who has just seen the `recent` items.

        Those are in the order in which they were seen, the latest last. Without them, a user gets their
        published list. `top_n` is by default the run's, and a `market` replaces the user's own.
        """
        recent = () if recent is None else recent
        if isinstance(recent, str | bytes) or not isinstance(recent, Iterable):
            raise InputError(f"recent is a list of items: write [{recent!r}].")
        items = list(recent)
        if len(items) > _MAX_RECENT_ITEMS:
            raise InputError(f"recent has {len(items):,} items, and the limit is {_MAX_RECENT_ITEMS:,}.")
        if top_n is not None and not (isinstance(top_n, Integral) and 1 <= top_n <= _MAX_TOP_N):
            raise InputError(f"top_n must be a whole number from 1 to {_MAX_TOP_N:,}, and is {top_n!r}.")
        return self._loaded.recommend(user, items, top_n and int(top_n), market)

    def refresh(self) -> bool:
        """Move to the run that `latest.json` names now, and say whether that is another one.

        Other threads are served from the old run until the new one is ready, and still are if this raises.
        """
        with self._refreshing:
            folder = find_run(self._path)
            if folder == self._loaded.run.path:
                return False
            self._loaded = _load(folder)  # One assignment, so a request uses one run from start to end.
            return True


def _load(folder: Path) -> LoadedRun:
    """Load the run in this folder, so that its first request is as quick as any other."""
    loaded = LoadedRun(RunFolder.open(folder))
    loaded.warm_up()
    pa.default_memory_pool().release_unused()  # Arrow would keep the memory in which the tables were read.
    return loaded
