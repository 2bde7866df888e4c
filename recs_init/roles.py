"""Guessing what each file and each column is, by its name and else by its values."""

import re
import time
from typing import Any

import pandas as pd
from pyspark.sql.types import NumericType

from recs_core.columns import ITEM, USER
from recs_core.errors import InputError
from recs_core.inputs.table import backticked
from recs_init.draft import Draft, unsure
from recs_init.samples import Sample

# The words in a name that mark a role, the likelier first.
_WORDS = {
    USER: [
        "user|customer|client|member|buyer|shopper|kunde|^uid$",
        "visitor|account|person|reviewer",
        "session",
    ],
    ITEM: [
        "item|product|sku|stock.?code|artic|artikel|asin|^iid$",
        "movie|film|track|song|book|video|listing",
    ],
    "time": ["time|date|datum|_at$|^ts$|_ts$|when|^day$"],
    "basket": [r"(order|invoice|basket|receipt|cart).?(id|no|nr|number)?$"],
    "weight": ["rating|stars|score"],
    "quantity": ["quantity|qty"],
    "label": ["title|name", "description"],
    "price": ["price"],
    "eligible": ["in.?stock|on.?hand|available|active|^stock$"],
    "boost": ["margin|profit"],
}
_LIKE_AN_ID = r"(?i)(id|code|no|nr|key|sku|number|zip)$"
_LIKE_A_DATE = r"\d{4}-\d\d?-\d\d?.*|\d\d?[./-]\d\d?[./-]\d\d(\d\d)?\b.*"
_EARLIEST_EPOCH = 6e8  # 1989, in seconds.
_MOST_CATEGORIES = 200


def drafted(samples: list[Sample]) -> Draft:
    draft = Draft()
    events = max(samples, key=lambda x: (not _is_a_test(x), _has_both_ids(x), x.rows))
    columns = list(events.cells)
    _events(draft, events)
    for sample in samples:
        if sample is events:
            continue
        if list(sample.cells) != columns or not (_is_a_test(sample) or _key_of(sample) is None):
            _entities(draft, sample, events)
        elif _is_a_test(sample):
            names = {"columns": events.source["columns"]} if "columns" in events.source else {}
            draft.set(
                "evaluation.test", sample.source | names, unsure("by its name, a table to backtest on.")
            )
        else:
            doubt = (
                f"{sample.source['path']} has the same columns. To read both, make this a folder or a glob."
            )
            draft.remark("events.path", unsure(doubt))
    return draft


def _events(draft: Draft, sample: Sample) -> None:
    cells, found = sample.cells, dict[str, tuple[str, str | None]]()
    times = [name for name in cells if _holds_times(cells[name], bool(_by_name([name], "time")))]
    named_times = _by_name(times, "time")
    for role in (USER, ITEM):
        if names := _by_name(
            [x for x in cells if x not in (*named_times, *(y for y, _ in found.values()))], role
        ):
            others = unsure(f"it could also be {' or '.join(names[1:])}.") if names[1:] else None
            found[role] = names[0], others
    for role in (role for role in (USER, ITEM) if role not in found):
        free = [name for name in cells if name not in (column for column, _ in found.values())]
        if not (free := sorted(free, key=lambda name: (name in times, cells[name].is_unique))):
            raise InputError(
                f"{sample.source['path']} needs a column of users and one of items. It has: {list(cells)}."
            )
        found[role] = (
            free[0],
            unsure(f"no name says which column is the {role}. This one has {_some(cells[free[0]])}."),
        )
    if times := [name for name in (named_times or times) if name not in (x for x, _ in found.values())]:
        others = f"it could also be {' or '.join(times[1:])}." if times[1:] else "its values look like times."
        found["time"] = times[0], None if named_times and not times[1:] else unsure(others)
    found = {role: (sample.named(column, role), doubt) for role, (column, doubt) in found.items()}
    _open(draft, "events", sample)
    for role, (column, doubt) in sorted(found.items(), key=lambda x: [USER, ITEM, "time"].index(x[0])):
        draft.set(f"events.{role}", column, doubt)
    if "time" not in found:
        draft.remark(
            "events", unsure("no column of times was found. Without one, old events count as new ones do.")
        )
    _details(draft, sample.cells.drop(columns=[column for column, _ in found.values()]))


def _details(draft: Draft, cells: pd.DataFrame) -> None:
    for name in _by_name(list(cells), "basket")[:1]:
        draft.set("events.basket", name, "Orders. This adds the table bought_together.")
    for name in _by_name(list(cells), "quantity")[:1]:
        if (pd.to_numeric(cells[name], errors="coerce") < 0).any():
            draft.set(
                "events.where",
                f"{_in_sql(name)} > 0",
                unsure(f"a negative {name} is taken for a return, and left out."),
            )
    for name in _by_name(list(cells), "weight")[:1]:
        draft.offers["events.weight"] = name, f"Every event counts alike. To let {name} count:"


def _entities(draft: Draft, sample: Sample, events: Sample) -> None:
    ids = {role: draft.tree["events"][role] for role in (USER, ITEM) if f"{role}s" not in draft.tree}
    keys = [name for name in sample.cells if sample.cells[name].nunique() > 0.9 * len(sample.cells)]

    def fit(role: str, key: str) -> tuple[bool, bool, float]:
        is_named = key.lower() == ids[role].lower() or bool(
            _by_name([key], role) or _by_name([sample.name], role)
        )
        overlap = events.cells[ids[role]].dropna().drop_duplicates().isin(sample.cells[key]).mean()
        return is_named and overlap > 0, overlap > 0.2, overlap

    if not (fits := [(fit(role, key), role, key) for role in ids for key in keys]) or not any(
        max(fits)[0][:2]
    ):
        draft.findings.append(
            unsure(f"{sample.source['path']} is left out, since it seems to list no users or items.")
        )
        return
    (is_named, _, overlap), role, key = max(fits, key=lambda found: found[0])
    key, section = sample.named(key, role), f"{role}s"
    _open(draft, section, sample)
    doubt = unsure(
        f"it was matched by its values alone, which hold {overlap:.0%} of the first events' {section}."
    )
    draft.set(f"{section}.id", key, None if is_named else doubt)
    _features(draft, section, sample, key)


def _features(draft: Draft, section: str, sample: Sample, key: str) -> None:
    kinds: dict[str, Any] = {"categorical": [], "multi": {}, "numeric": [], "text": [], "vector": []}
    labels, unused = _by_name([name for name in sample.cells if name != key], "label"), []
    left_out = [key, *(_offer_rules(draft, sample, key) if section == "items" else [])]
    for name, values in ((name, x.dropna()) for name, x in sample.cells.items() if name not in left_out):
        distinct, is_numeric = values.nunique(), pd.to_numeric(values, errors="coerce").notna().mean() > 0.99
        if values.str.contains("|", regex=False).mean() > 0.1:
            kinds["multi"][name] = "|"
        elif is_numeric and distinct > 30 and not re.search(_LIKE_AN_ID, name):
            kinds["numeric"].append(name)
        elif 1 < distinct <= min(max(_MOST_CATEGORIES, len(values) / 20), len(values) / 2):
            kinds["categorical"].append(name)
        elif section == "items" and values.str.contains(r"[^\W\d]\W* +\w").mean() > 0.5:
            kinds["text"].append(name)
        else:
            unused.append(name)
    for name, element in sample.arrays.items():
        if isinstance(element, NumericType) and element.typeName() in ("float", "double"):
            kinds["vector"].append(name)
        elif not element.simpleString().startswith(("struct", "array", "map")):
            kinds["multi"][name] = ""
    for name in (labels + kinds["text"])[:1]:
        draft.set(f"{section}.label", name)
    for kind, names in kinds.items():
        if names:
            draft.set(
                f"{section}.{kind}",
                names,
                "; ".join(f"{x}: {_some(sample.cells[x])}" for x in names if x in sample.cells),
            )
    for name in _by_name(kinds["numeric"] + kinds["categorical"], "price")[: section == "items"]:
        draft.offers["items.price"] = name, "To see money in a backtest's report:"
    draft.remark(section, f"Not used as features: {', '.join(unused)}." if unused else None)


def _offer_rules(draft: Draft, sample: Sample, key: str) -> list[str]:
    """Offer a shop's rules, and return their columns. As features, they would make unlike items alike."""
    names = [name for name in sample.cells if name != key and not re.search(_LIKE_AN_ID, name)]
    stocks, margins = (_by_name(names, rule) for rule in ("eligible", "boost"))
    draft.offers["items.eligible"] = (
        f"CAST({_in_sql(key)} AS string) NOT IN ('POSTAGE', 'GIFT-WRAP')",
        "Any item may be recommended. To keep out postage, fees and the like, list their ids:",
    )
    for name in stocks[:1]:
        draft.offers["items.eligible"] = _in_sql(name), unsure(f"{name} is no feature here. To obey it:")
    for name in margins[:1]:
        boost = f"1 + greatest({_in_sql(name)}, 0)"
        draft.offers["items.boost"] = (
            boost,
            unsure(f"{name} is no feature here. If it is a share, to favour it:"),
        )
    return stocks + margins


def _in_sql(name: str) -> str:
    return name if name.isidentifier() else backticked(name)


def _open(draft: Draft, section: str, sample: Sample) -> None:
    draft.findings.append(f"{sample.source['path']}: {sample.rows:,} rows, taken for the {section}.")
    for key, value in sample.source.items():
        draft.set(f"{section}.{key}", value, sample.remarks.get(key))


def _by_name(names: list[str], role: str) -> list[str]:
    """Pick the names that suggest this role, the likeliest first. For an id, only the likeliest kind."""
    ranked = {}
    for name in names:
        if found := [
            number for number, words in enumerate(_WORDS[role]) if re.search(words, name, re.IGNORECASE)
        ]:
            is_an_id = bool(
                re.search(_LIKE_AN_ID, name) or re.fullmatch(_WORDS[role][found[0]], name, re.IGNORECASE)
            )
            ranked[name] = not (is_an_id and role in (USER, ITEM)), found[0]
    best = min(ranked.values(), default=(True, 0))[0]
    return sorted((name for name in ranked if ranked[name][0] == best), key=ranked.__getitem__)


def _holds_times(values: pd.Series, is_named_so: bool) -> bool:
    values = values.dropna()
    numbers = pd.to_numeric(values, errors="coerce")
    shares = [(numbers / unit).between(_EARLIEST_EPOCH, time.time()).mean() for unit in (1, 1e3, 1e6, 1e9)]
    is_roughly = is_named_so and values.str.contains(r"(?:19|20)\d\d").mean() > 0.9
    return bool(max(*shares, values.str.fullmatch(_LIKE_A_DATE).mean()) > 0.9 or is_roughly)


def _is_a_test(sample: Sample) -> bool:
    return bool(re.search(r"(?<![a-z])(test|holdout|valid)", sample.name))


def _has_both_ids(sample: Sample) -> bool:
    return all(_by_name(list(sample.cells), role) for role in (USER, ITEM))


def _key_of(sample: Sample) -> str | None:
    return next((name for name in sample.cells.columns[:1] if sample.cells[name].is_unique), None)


def _some(values: pd.Series) -> str:
    return ", ".join(repr(value[:30]) for value in values.dropna().unique()[:3]) + ", …"
