"""The sections that add to a run's lists: `[lists.NAME]` and `[experiment]`."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from recs_core.config.section import Section


def _checked_name(name: str) -> str:
    """Refuse a list's name that some destination could not have in the name of a table."""
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,29}", name):
        raise ValueError(
            "a list's name has up to 30 small letters, digits and underscores, and a letter first"
        )
    if name.split("_")[-1] == "lookup":
        raise ValueError("a list's name cannot end in 'lookup', as the indexes in Postgres do")
    return name


ListName = Annotated[str, AfterValidator(_checked_name)]


class ListSettings(Section):
    """Each such section adds [the table `recommendations_NAME`](pages.md), as for one page of a shop."""

    eligible: str | None = Field(None, min_length=1)
    """SQL on `[items]`: the items that this list may hold, if `items.eligible` allows them too."""
    top_n: int | None = Field(None, ge=1, le=10_000)
    """The length of each list, by default `output.top_n`."""
    per: str | None = Field(None, min_length=1)
    """A column or SQL of `[items]`, such as a department. A user gets a list for each of their best few."""
    groups: int = Field(3, ge=1, le=100)
    """With `per`: how many lists a user gets."""

    @property
    def lists_per_user(self) -> int:
        return self.groups if self.per else 1

    @model_validator(mode="after")
    def _groups_have_a_column(self) -> Self:
        """Refuse a number of groups without the column that forms them."""
        if not self.per and self.groups != ListSettings.model_fields["groups"].default:
            raise ValueError("groups needs per, the column whose values are the groups")
        return self


class ExperimentSettings(Section):
    """An optional [control group](experiments.md), which shows what the lists earn. Needs `events.time`."""

    control: float = Field(gt=0, le=0.5)
    """The share of the users who get an unknown visitor's list, such as 0.05."""
    name: str = Field("experiment", min_length=1)
    """Another name deals the users into groups again, and starts the measuring anew."""

    @field_validator("control", mode="before")
    @classmethod
    def _is_a_share(cls, value: object) -> object:
        """Refuse a percentage, or `true`, with a hint."""
        if isinstance(value, int | float) and value >= 1:
            raise ValueError("give a share of up to 0.5, such as 0.05 for 5%")
        return value
