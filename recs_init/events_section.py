"""Drafting `[events]`: guessing the log's columns by their names, and else by their values."""

import time
from typing import NamedTuple

import pandas as pd
from sqlglot import exp

from recs_core.columns import ITEM, TIME, USER
from recs_core.errors import InputError
from recs_core.inputs.table import name_in_sql
from recs_core.inputs.time_patterns import patterns_for
from recs_init.column_names import likeliest_name, looks_like_an_id, names_for_role, suggests_role
from recs_init.draft import Draft, unsure
from recs_init.samples import Sample

_DATE = r"\d{4}-\d\d?-\d\d?.*|\d\d?[./-]\d\d?[./-]\d\d(\d\d)?\b.*"  # Such as 2024-03-01 or 1/3/24.
_SPREADSHEET_DATE = r"[34]\d{4}([.,]\d+)?"  # Days since 1900.
_EARLIEST_EPOCH_SECONDS = 6e8  # In 1989.
_EPOCH_UNITS_PER_SECOND = (1, 1e3, 1e6, 1e9)
_MIN_SHARE_OF_TIMES = 0.9
_DATES_TO_TRY = 200
_MAX_KINDS = 12
_MAX_WEIGHT_OF_A_KIND = 5


class _Guess(NamedTuple):
    """The column that was chosen for a role."""

    column: str
    comment: str | None  # None if there is no doubt.


def draft_events_section(draft: Draft, sample: Sample) -> None:
    """Add `[events]` to the drafted config, guessing the sampled log's user, item and time columns.

    A doubtful guess gets a comment. In a headerless file, the chosen columns are named for their roles.
    """
    time_columns = [name for name in sample.cells if _holds_times(name, sample.cells[name])]
    guesses = _guess_ids(sample, time_columns)
    time_guess = _guess_time(time_columns, taken=_columns_of(guesses))
    if time_guess is not None:
        guesses[TIME] = time_guess

    roles = [role for role in (USER, ITEM, TIME) if role in guesses]
    columns = {role: sample.rename_if_headerless(guesses[role].column, role) for role in roles}
    sample.add_source_to(draft, "events")
    for role in roles:
        draft.set(f"events.{role}", columns[role], guesses[role].comment)
    if time_guess is None:
        doubt = "no column of times was found. Without one, old events count as new ones do."
        draft.add_comment("events", unsure(doubt))
    _draft_optional_settings(draft, sample.cells.drop(columns=list(columns.values())))


def _guess_ids(sample: Sample, time_columns: list[str]) -> dict[str, _Guess]:
    """Choose the log's user column and its item column: first by name, and then the missing ones by value.

    `time_columns` are those whose values look like times. A guess has a comment if it is doubtful.
    """
    guesses: dict[str, _Guess] = {}
    named_time_columns = names_for_role(time_columns, "time")  # Such as `user_created_at`, which is no user.
    for role in (USER, ITEM):
        taken = [*named_time_columns, *_columns_of(guesses)]
        candidates = names_for_role([name for name in sample.cells if name not in taken], role)
        if candidates:
            column, *alternatives = candidates
            guesses[role] = _Guess(column, _alternatives_comment(alternatives))
    for role in (USER, ITEM):
        if role not in guesses:
            guesses[role] = _guess_id_by_values(sample, role, time_columns, taken=_columns_of(guesses))
    return guesses


def _guess_id_by_values(sample: Sample, role: str, time_columns: list[str], taken: list[str]) -> _Guess:
    """Guess the log's user or item column (`role`) when no name suggests it, with a comment that says so.

    It is the first column that is not `taken`. Times, kinds of event and values that never repeat come last.
    """
    cells = sample.cells
    free_columns = [name for name in cells if name not in taken]
    if not free_columns:
        raise InputError(f"{sample.path} needs a column of users and one of items. It has: {list(cells)}.")

    def unlikeness_to_ids(name: str) -> tuple[bool, ...]:
        has_few_values = cells[name].nunique() <= _MAX_KINDS and not looks_like_an_id(name)
        return name in time_columns, suggests_role(name, "kind"), cells[name].is_unique, has_few_values

    column = min(free_columns, key=unlikeness_to_ids)
    doubt = f"no name says which column is the {role}. This one has {sample.example_values(column)}."
    return _Guess(column, unsure(doubt))


def _guess_time(time_columns: list[str], taken: list[str]) -> _Guess | None:
    """Choose the log's time column among those whose values look like times, preferring one named so too.

    The columns in `taken` are ids already. Returns None if none is left. A doubtful guess has a comment.
    """
    named_time_columns = names_for_role(time_columns, "time")
    candidates = [name for name in named_time_columns or time_columns if name not in taken]
    if not candidates:
        return None
    column, *alternatives = candidates
    if alternatives or named_time_columns:
        return _Guess(column, _alternatives_comment(alternatives))
    return _Guess(column, unsure("its values look like times."))


def _holds_times(name: str, values: pd.Series) -> bool:
    """Say whether nearly all of a column's values, which are text, are dates or plausible epoch times.

    If the column's name suggests a time, it is enough that they hold a year or are a spreadsheet's dates.
    """
    values = values.dropna()
    numbers = pd.to_numeric(values, errors="coerce")
    tests = [values.str.fullmatch(_DATE), values.head(_DATES_TO_TRY).map(patterns_for).astype(bool)]
    for units_per_second in _EPOCH_UNITS_PER_SECOND:
        tests.append((numbers / units_per_second).between(_EARLIEST_EPOCH_SECONDS, time.time()))
    if suggests_role(name, "time"):
        tests.append(values.str.contains(r"(?:19|20)\d\d"))
        tests.append(values.str.fullmatch(_SPREADSHEET_DATE))
    return any(passes.mean() > _MIN_SHARE_OF_TIMES for passes in tests)


def _draft_optional_settings(draft: Draft, other_cells: pd.DataFrame) -> None:
    """Look for orders, returns, ratings and kinds among the log's columns other than user, item and time.

    Orders and a filter of returns are set in the drafted config. A weight is only suggested, commented out.
    """
    basket = likeliest_name(other_cells, "basket")
    if basket:
        draft.set("events.basket", basket, "Orders. This adds the table bought_together.")

    quantity = likeliest_name(other_cells, "quantity")
    if quantity and (pd.to_numeric(other_cells[quantity], errors="coerce") < 0).any():
        comment = unsure(f"a negative {quantity} is taken for a return, and left out.")
        draft.set("events.where", f"{name_in_sql(quantity)} > 0", comment)

    weight = likeliest_name(other_cells, "weight")
    if weight:
        draft.suggest("events.weight", weight, f"Every event counts alike. To let {weight} count:")
        return
    kinds = [
        name for name in names_for_role(other_cells, "kind") if 1 < other_cells[name].nunique() <= _MAX_KINDS
    ]
    if kinds:
        comment = "Every event counts alike. To let rarer kinds count more, check that each shows interest:"
        draft.suggest("events.weight", _weights_by_rarity(kinds[0], other_cells[kinds[0]]), comment)


def _weights_by_rarity(column: str, kinds: pd.Series) -> str:
    """Return SQL that weighs each kind of event by the root of how much rarer it is than the commonest."""
    counts = kinds.value_counts()
    weights = ((counts.max() / counts) ** 0.5).round().clip(upper=_MAX_WEIGHT_OF_A_KIND).astype(int)
    branches = [
        f"WHEN {exp.Literal.string(kind).sql('spark')} THEN {weight}" for kind, weight in weights.items()
    ]
    return f"CASE {name_in_sql(column)} {' '.join(branches)} ELSE 1 END"


def _columns_of(guesses: dict[str, _Guess]) -> list[str]:
    return [guess.column for guess in guesses.values()]


def _alternatives_comment(alternatives: list[str]) -> str | None:
    """Return the config's comment that names the other columns a guess could have taken, or None."""
    return unsure(f"it could also be {' or '.join(alternatives)}.") if alternatives else None
