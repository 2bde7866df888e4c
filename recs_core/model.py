"""What a model gives the pipeline: its settings, a fit, a scorer and its stored state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from recs_core.columns import ITEM, USER
from recs_core.config import Config
from recs_core.data import Dataset
from recs_core.engine import Blocks
from recs_core.kernels import (
    Catalogue,
    Constraints,
    Csr,
    EventBlock,
    Users,
    blank_lists,
    chunks,
    select,
    sparse,
)
from recs_core.store.entries import Entry
from recs_core.store.warm_start import PreviousRun

S = TypeVar("S")
_POOL, _POOLS_AT_ONCE = 100, 4096  # The fewest candidates in a pool.


class Candidates(NamedTuple):
    """Some lists' candidates. Each array but `rows` has a row per list, and `Constraints.width` columns."""

    rows: np.ndarray  # Whose lists they are.
    items: np.ndarray  # Best first, and then −1.
    scores: np.ndarray
    details: Mapping[str, np.ndarray] = {}  # The parts that `Scorer.details` names.

    @staticmethod
    def gathered(parts: Iterable["Candidates"]) -> "Candidates":
        """Put equally wide candidates together, in the order of their rows."""
        parts = list(parts)
        rows = np.concatenate([part.rows for part in parts])
        order = np.argsort(rows)
        return Candidates.merged(rows[order], parts, lambda arrays: np.concatenate(arrays)[order])

    @staticmethod
    def merged(
        rows: np.ndarray, parts: Sequence["Candidates"], merge: Callable[[list[np.ndarray]], np.ndarray]
    ) -> "Candidates":
        details = {name: merge([part.details[name] for part in parts]) for name in parts[0].details}
        return Candidates(rows, merge([x.items for x in parts]), merge([x.scores for x in parts]), details)


class Shortlists(NamedTuple):
    """What a model tells the ranker. A row has `Constraints.width` candidates, and then the offered items."""

    pairs: Csr  # With the model's scores as values, and item −1 in unfilled places.
    parts: Mapping[str, np.ndarray]  # For each entry, the parts that `Scorer.parts` names.


class Scorer(ABC):
    """The part of a fitted model that the workers run. It knows items by their positions in the catalogue."""

    # What comes with each score. A detail is a float, an item's position (`int`), or an index into a list.
    details: ClassVar[dict[str, type | list[str]]] = {}
    # The parts of the score that the ranker learns from, each with its group of signals.
    parts: ClassVar[dict[str, str]] = {}

    @abstractmethod
    def best(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        """Find each user's best permitted items, and if there are cold items, the best of those too."""

    @abstractmethod
    def score_pairs(self, users: Users, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Score the users in these rows, each with its item. Item −1 is one that the catalogue lacks."""

    @abstractmethod
    def similar(self, items: np.ndarray, constraints: Constraints) -> Iterator[Candidates]:
        """Find the permitted items that are most like each of these."""

    @abstractmethod
    def fallback_scores(self, items: int) -> np.ndarray:
        """Score each of the catalogue's `items` for a visitor of whom nothing is known."""

    @abstractmethod
    def fold_in(self, users: Users, events: EventBlock) -> Users:
        """Fill in the model's part of users that it was not fitted on, from their events."""

    def blank_vectors(self) -> dict[str, np.ndarray]:
        """Return the model's `Users.vectors` for no users, which shows their widths and types."""
        return {}

    def item_factors(self) -> np.ndarray:
        """Return a vector for each item, whose product with a user's is a part of the score."""
        raise NotImplementedError("This model has no factors.")

    def user_factors(self, users: Users) -> np.ndarray:
        raise NotImplementedError("This model has no factors.")

    def strangers(self, count: int, items: int) -> Users:
        nobody = replace(Users.having(sparse.empty(0, items)), vectors=self.blank_vectors())
        return nobody.take(np.full(count, -1))

    def pools(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        """Find more candidates than a list holds, in any order and with gaps, and then the cold ones."""
        wide, cold = (
            constraints.widened(max(_POOL, 2 * constraints.top_n)),
            constraints.width - constraints.length,
        )
        is_promoted = np.isin(np.arange(len(constraints.eligible)), constraints.promoted)
        promoted = constraints._replace(eligible=is_promoted, cold_items=constraints.cold_items[:0])
        stages, length = [wide, promoted] if is_promoted.any() else [wide], wide.length

        def side_by_side(arrays: list[np.ndarray]) -> np.ndarray:
            return np.hstack([arrays[0][:, :length], *arrays[1:], arrays[0][:, length : length + cold]])

        for some in chunks(len(users), _POOLS_AT_ONCE):
            rows = np.arange(some.start, some.stop)
            found = [Candidates.gathered(self.best(users.take(rows), stage.take(rows))) for stage in stages]
            yield Candidates.merged(rows, found, side_by_side)

    def fallback(self, constraints: Constraints) -> Candidates:
        """Make each row's list for a visitor of whom nothing is known."""
        scores = np.array(self.fallback_scores(len(constraints.eligible)), np.float32)
        best = blank_lists(len(constraints.row_tags), constraints.length)
        for row, own in enumerate(best):
            select(scores, np.arange(len(scores), dtype=np.int32), constraints, row, own)
        return Candidates(np.arange(len(best)), best, scores[best])

    def score_as_listed(
        self, users: Users, rows: np.ndarray, items: np.ndarray, constraints: Constraints
    ) -> np.ndarray:
        """Score pairs as `best` would under these constraints, on which most scores do not depend."""
        return self.score_pairs(users, rows, items)

    def shortlists(self, users: Users, constraints: Constraints, offered: Csr) -> Shortlists:
        """Find each user's best items, and score them and the offered ones."""
        best = blank_lists(len(users), constraints.width)
        for found in self.best(users, constraints):
            best[found.rows] = found.items
        pairs = sparse.prefixed(best, offered)
        return Shortlists(pairs.with_values(self.score_pairs(users, pairs.rows, pairs.indices)), {})

    def details_of(self, users: Users, lists: np.ndarray, constraints: Constraints) -> dict[str, np.ndarray]:
        """Return the `details` of lists that the ranker has made, which itself names their `source`."""
        return {}


class State(NamedTuple):
    """What a model stores. The core adds the catalogue and the rules' data, as `model/items` and `users`."""

    tables: Mapping[str, DataFrame | pa.Table]  # By their folders in the run.
    item_columns: Mapping[str, pa.Array | np.ndarray] | None = None  # None leaves both of those tables out.
    user_columns: Sequence[str] = ()  # "interactions", "own_items", and names in `Users.vectors`.


@dataclass(frozen=True)
class Fitted:
    """The result of a model's fit, or of loading it."""

    scorer: Scorer
    catalogue: Catalogue
    users: Blocks[Users]
    trend: np.ndarray  # Of equal scores, the item with the higher trend wins.
    state: Callable[[bool], State]  # Given true, all that `load` needs. Otherwise, what every run keeps.
    manifest: dict[str, Any] = field(default_factory=dict)
    started_warm: bool = False
    contexts: dict[str, pa.Array] = field(default_factory=dict)  # The values that it has learnt from.
    with_blend: Callable[[Any], "Fitted"] | None = None  # Applies the settings that need no new fit.
    # A scorer that has learned to continue baskets, if one could be. The first call may take a fit.
    for_baskets: Callable[[], Scorer | None] = lambda: None


@dataclass(frozen=True)
class Stored:
    """A stored model, with the core's part of it restored."""

    run: Entry
    catalogue: Catalogue
    items: pa.Table
    users: Blocks[Users]
    trend: np.ndarray


class Range(NamedTuple):
    """The numbers that tuning may try for a setting."""

    low: float
    high: float
    log: bool = True


SearchSpace = dict[str, Range | list[Any]]
HALF_LIVES = [4, 8, 15, 30, 60, 120, 365]


def sides_with_features(settings: Config) -> list[str]:
    return [side for side in (USER, ITEM) if settings.value(f"{side}s.features")]


@dataclass(frozen=True)
class Model(Generic[S]):
    """A model, as the pipeline knows it. docs/architecture.md adds one."""

    name: str  # Of its section in the config, and of its folder in the output.
    title: str
    fit: Callable[[Dataset, S, PreviousRun | None], Fitted]
    load: Callable[[Stored, S], Fitted]
    settings: type[S] | None = None
    is_ranked: bool = False  # Whether the ranker puts its candidates in order. A baseline stands alone.
    check: Callable[[Config], object] = lambda _: None  # Refuses settings before any work.
    # Each table that a later period may start from, with the settings that make it stale.
    warm_start: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # What tuning may change: with a new fit, and by `Fitted.with_blend`. A baseline has nothing.
    search_spaces: Callable[[Config], tuple[SearchSpace, SearchSpace]] | None = None
    # For each part of the score, the settings of the blend that leave it out.
    parts: Callable[[Config], dict[str, dict[str, Any]]] = lambda _: {}

    # A baseline's other fits, of which a backtest takes the best on the last period. Each has a description.
    variants: Callable[[Config], Mapping[str, Callable[..., Fitted]]] = lambda _: {}

    def settings_in(self, settings: Config) -> Any:
        return settings.value(self.name) if self.settings else None
