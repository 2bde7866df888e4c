"""Drafting `[users]` or `[items]`: guessing which of the two a file lists, its ids and its features."""

from typing import NamedTuple

import pandas as pd
from pyspark.sql.types import ArrayType, DataType, DoubleType, FloatType, MapType, StructType

from recs_core.columns import ITEM, USER
from recs_core.config.sources import FEATURE_KINDS
from recs_core.inputs.table import name_in_sql
from recs_init.column_names import likeliest_name, looks_like_an_id, names_for_role, suggests_role
from recs_init.draft import Draft, unsure
from recs_init.samples import Sample

_MIN_DISTINCT_SHARE_OF_IDS = 0.9
_MIN_OVERLAP_WITHOUT_A_NAME = 0.2
_MAX_CATEGORIES = 200  # A long table may have more: one for every 20 rows.
_MAX_NUMBERS_AS_CATEGORIES = 30
_MULTI_SEPARATOR = "|"
_FORMATTED_NUMBER = r"[-+]?\d+([,. ']\d{3})*([.,]\d+)?"  # Such as 1,299.00 or 12,5.
_SEVERAL_WORDS = r"[^\W\d]\W* +\w"


class _IdMatch(NamedTuple):
    """How well one column of a file matches the events' users or items."""

    role: str  # `USER` or `ITEM`.
    column: str
    overlap: float  # The share of the sampled events' distinct ids that the column has.
    is_named: bool  # The overlap is not empty, and the name of the column or of the file suggests the role.

    @property
    def is_plausible(self) -> bool:
        """Whether this column may be the ids of a table of users or items.

        `overlap` is the share of the events' ids that it has. With a fitting name (`is_named`), any is
        enough.
        """
        return self.is_named or self.overlap > _MIN_OVERLAP_WITHOUT_A_NAME


def draft_entity_section(draft: Draft, sample: Sample, events: Sample) -> None:
    """Add `[users]` or `[items]` to the drafted config for the file in `sample`, if it lists either.

    Its id column is the one that best matches the events' users or items: first by having a fitting name
    (`is_named`), and then by the share of the events' ids that it holds (`overlap`).
    """
    matches = [match for match in _id_matches(draft, sample, events) if match.is_plausible]
    if not matches:
        draft.findings.append(unsure(f"{sample.path} is left out, since it seems to list no users or items."))
        return
    best = max(matches, key=lambda match: (match.is_named, match.overlap))
    section = f"{best.role}s"
    id_column = sample.rename_if_headerless(best.column, best.role)
    sample.add_source_to(draft, section)
    doubt = (
        f"it was matched by its values alone, which hold {best.overlap:.0%} of the first events' {section}."
    )
    draft.set(f"{section}.id", id_column, None if best.is_named else unsure(doubt))
    _draft_features(draft, section, sample, id_column)


def _id_matches(draft: Draft, sample: Sample, events: Sample) -> list[_IdMatch]:
    """Rate the columns of a sampled file as the ids of the users, and as those of the items.

    A role is skipped if the drafted config has its table already. A match has the share of the sampled
    events' ids that the column holds, and whether the name of the column or the file suggests the role too.
    """
    cells = sample.cells
    unique_columns = [
        name for name in cells if cells[name].nunique() > _MIN_DISTINCT_SHARE_OF_IDS * len(cells)
    ]
    # A catalogue may repeat its ids, as for each language. A file with both ids is more likely a log.
    names_in_events = {draft.tree["events"][role].lower() for role in (USER, ITEM)}
    named_as_in_events = [name for name in cells if name.lower() in names_in_events]
    id_columns = dict.fromkeys(unique_columns + (named_as_in_events if len(named_as_in_events) == 1 else []))
    matches = []
    for role in (USER, ITEM):
        if f"{role}s" in draft.tree:
            continue
        name_in_events = draft.tree["events"][role]
        event_ids = events.cells[name_in_events].dropna().drop_duplicates()
        for column in id_columns:
            overlap = event_ids.isin(cells[column]).mean()
            has_fitting_name = (
                column.lower() == name_in_events.lower()
                or suggests_role(column, role)
                or suggests_role(sample.file_name, role)
            )
            matches.append(_IdMatch(role, column, overlap, is_named=has_fitting_name and overlap > 0))
    return matches


def _draft_features(draft: Draft, section: str, sample: Sample, id_column: str) -> None:
    """Guess the feature columns of a users or items file, and its label for display, and add them to `draft`.

    For items, the settings for stock, boosts and a price are also suggested, which means commented out.
    """
    is_items = section == "items"
    other_columns = [name for name in sample.cells if name != id_column]
    rule_columns = _suggest_item_rules(draft, id_column, other_columns) if is_items else []

    columns_by_kind: dict[str, list[str]] = {kind: [] for kind in FEATURE_KINDS}
    unused_columns = []
    for name in other_columns:
        if name in rule_columns:  # As a feature, stock or margin would make unlike items alike.
            continue
        kind = _feature_kind(name, sample.cells[name].dropna(), allows_text=is_items)
        if kind is None:
            unused_columns.append(name)
        else:
            columns_by_kind[kind].append(name)
    for name, element_type in sample.array_columns.items():
        kind = _array_feature_kind(element_type)
        if kind is not None:
            columns_by_kind[kind].append(name)

    labels = names_for_role(other_columns, "label") + columns_by_kind["text"]
    if labels:
        draft.set(f"{section}.label", labels[0])
    for kind, names in columns_by_kind.items():
        if names:
            _set_feature_columns(draft, section, kind, names, sample)
    price = likeliest_name(columns_by_kind["numeric"] + columns_by_kind["categorical"], "price")
    if is_items and price:
        draft.suggest("items.price", price, "To see money in a backtest's report:")
    if unused_columns:
        draft.add_comment(section, f"Not used as features: {', '.join(unused_columns)}.")


def _feature_kind(name: str, values: pd.Series, allows_text: bool) -> str | None:
    """Guess the setting under which a column is a feature, or return None if it would be a useless one.

    `values` are its sampled cells, as text without nulls. "multi" has several values in a cell, as in
    "Drama|War". Numbers with few distinct values count as categories.
    """
    distinct_count = values.nunique()
    if values.str.contains(_MULTI_SEPARATOR, regex=False).mean() > 0.1:
        return "multi"
    is_number = pd.to_numeric(values, errors="coerce").notna() | values.str.fullmatch(_FORMATTED_NUMBER)
    is_numeric = is_number.mean() > 0.99
    if is_numeric and distinct_count > _MAX_NUMBERS_AS_CATEGORIES and not looks_like_an_id(name):
        return "numeric"
    has_few_values = distinct_count <= max(_MAX_CATEGORIES, len(values) / 20)
    values_repeat = distinct_count <= len(values) / 2
    if distinct_count > 1 and has_few_values and values_repeat:
        return "categorical"
    if allows_text and values.str.contains(_SEVERAL_WORDS).mean() > 0.5:
        return "text"
    return None


def _array_feature_kind(element_type: DataType) -> str | None:
    """Guess the setting under which an array column is a feature, from the type of its elements.

    Floats are an embedding ("vector"), other single values are tags ("multi"), and nested ones no feature.
    """
    if isinstance(element_type, FloatType | DoubleType):
        return "vector"
    if isinstance(element_type, StructType | ArrayType | MapType):
        return None
    return "multi"


def _set_feature_columns(draft: Draft, section: str, kind: str, names: list[str], sample: Sample) -> None:
    """List columns under one kind of feature, such as `items.text`, with example values as the comment."""
    examples = "; ".join(f"{name}: {sample.example_values(name)}" for name in names if name in sample.cells)
    if kind == "multi":  # This setting gives each column its separator, and an array needs none.
        separators = {name: "" if name in sample.array_columns else _MULTI_SEPARATOR for name in names}
        draft.set(f"{section}.multi", separators, examples)
    else:
        draft.set(f"{section}.{kind}", names, examples)


def _suggest_item_rules(draft: Draft, id_column: str, other_columns: list[str]) -> list[str]:
    """Suggest `items.eligible` and `items.boost`, which the drafted config then has commented out.

    Returns the columns whose names suggest stock or margins, so that they are not used as features.
    """
    names = [name for name in other_columns if not looks_like_an_id(name)]
    stock_columns = names_for_role(names, "eligible")
    if stock_columns:
        stock = stock_columns[0]
        draft.suggest(
            "items.eligible", name_in_sql(stock), unsure(f"{stock} is no feature here. To obey it:")
        )
    else:
        draft.suggest(
            "items.eligible",
            f"CAST({name_in_sql(id_column)} AS string) NOT IN ('POSTAGE', 'GIFT-WRAP')",
            "Any item may be recommended. To keep out postage, fees and the like, list their ids:",
        )

    margin_columns = names_for_role(names, "boost")
    if margin_columns:
        margin = margin_columns[0]
        comment = unsure(f"{margin} is no feature here. If it is a share, to favour it:")
        draft.suggest("items.boost", f"1 + greatest({name_in_sql(margin)}, 0)", comment)
    return stock_columns + margin_columns
