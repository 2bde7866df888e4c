"""What a rule may do. It turns its settings into constraints, which all models obey and all runs store."""

from collections.abc import Callable
from typing import Annotated, Any, Protocol, Self

import numpy as np
import pyarrow as pa
from pydantic import Field
from pyspark.sql import Column, DataFrame

from recs_core.config import Config, Section, Source, period_at
from recs_core.config.periods import earlier
from recs_core.data import Table
from recs_core.exports import subclasses_in
from recs_core.kernels import Catalogue, Constraints, Csr, EventBlock, Users
from recs_core.kernels.preferences import Preferences


class FittedItems(Protocol):
    """What a fitted model can say of the items."""

    @property
    def catalogue(self) -> Catalogue: ...

    @property
    def trend(self) -> np.ndarray:
        """Each item's recent popularity, with 1 for the top one."""

    def neighbours(self, count: int) -> Csr:
        """Find each item's most similar items, best first. It takes a pass on Spark."""


class Rule(Section):
    """A rule overrides the hooks that it needs. Its fields are its settings, with their keys as aliases."""

    @classmethod
    def of(cls, settings: Config) -> Self:
        keys = [str(field.alias) for field in cls.model_fields.values()]
        return cls.model_validate({key: settings.value(key) for key in keys})

    def check(self, settings: Config) -> None:
        """Raise a ValueError if the other settings lack what the rule needs."""

    def columns(self, table: Table) -> dict[str, Column]:
        """Pick columns from the table of users, items or baskets.

        Over an id's rows, arrays are joined and other values must agree.
        """
        return {}

    def barred_pairs(self) -> dict[str, Source]:
        """Name tables of user and item pairs that no list may hold, each by its key."""
        return {}

    def barred_periods(self) -> int:
        """Say of how many earlier periods a job's lists may repeat nothing."""
        return 0

    def on_items(self, catalogue: Catalogue, items: pa.Table, users: DataFrame | None) -> Catalogue:
        """Restrict the catalogue. `items` has its columns in its order, all null for an unlisted item."""
        return catalogue

    def on_users(self, users: Users, events: EventBlock, listed: pa.Table, catalogue: Catalogue) -> Users:
        """Restrict a block of users. `listed` has their columns in their order, null for an unlisted one."""
        return users

    def on_constraints(self, constraints: Constraints, catalogue: Catalogue) -> Constraints:
        """Shape the lists that are made for people. Lists of similar items are left alone."""
        return constraints

    def on_preferences(self, preferences: Preferences, items: FittedItems) -> Preferences:
        """Favour some items in the lists for people, which are then chosen from a wider pool."""
        return preferences

    def on_lists(self, places: np.ndarray, candidates: np.ndarray, constraints: Constraints) -> None:
        """Rearrange the lists in place. Each row of `places` holds columns of `candidates`, and then −1."""


def rules_of(settings: Config) -> list[Rule]:
    return [rule.of(settings) for rule in subclasses_in("recs_core.rules", Rule)]


def resting_since(settings: Config) -> Callable[[int], int]:
    """Return what tells, from the end of a period, the end of the earliest whose lists it may not repeat."""
    count, calendar = max(rule.barred_periods() for rule in rules_of(settings)), settings.period
    return lambda end: earlier(period_at(end - 1, calendar), count, calendar).end if count else end


def rule_columns(table: Table, settings: Config) -> dict[str, Column]:
    return {name: column for rule in rules_of(settings) for name, column in rule.columns(table).items()}


def rule_keys() -> dict[str, dict[str, Any]]:
    """Return the rules' fields by section and key, as pydantic's `create_model` takes them."""
    keys: dict[str, dict[str, Any]] = {}
    for rule in subclasses_in("recs_core.rules", Rule):
        for field in rule.model_fields.values():
            section, name = field.alias.split(".")
            kind = Annotated[field.annotation, *field.metadata, Field(description=field.description)]  # type: ignore
            keys.setdefault(section, {})[name] = (kind, field.default)
    return keys
