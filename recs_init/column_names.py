"""Guessing a column's role, such as the user or the price, from its name."""

import re
from collections.abc import Iterable

from recs_core.columns import ITEM, USER

# For each role, regular expressions for the names that suggest it. The strongest sign comes first.
_NAME_PATTERNS = {
    USER: [
        "user|customer|client|member|buyer|shopper|kunde|^uid$",
        "visitor|account|person|reviewer",
        "session",
    ],
    ITEM: [
        "item|product|sku|stock.?code|artic|artikel|asin|^iid$",
        "movie|film|track|song|book|video|listing|content|document|story",
    ],
    "time": ["time|date|datum|_at$|^ts$|_ts$|when|^day$"],
    "basket": [r"(order|invoice|basket|receipt|cart).?(id|no|nr|number)?$"],
    "weight": ["rating|stars|score"],
    "kind": ["(^|event|interaction|behaviou?r|action).?(type|kind)$|^(event|action|behaviou?r)(.?name)?$"],
    "quantity": ["quantity|qty"],
    "label": ["title|name", "description"],
    "price": ["price"],
    "eligible": ["in.?stock|on.?hand|available|active|^stock$"],
    "boost": ["margin|profit"],
}


def names_for_role(names: Iterable[str], role: str) -> list[str]:
    """Return the column names that suggest a role, such as "user", "time" or "price", the likeliest first.

    For the user and the item, names that look like ids exclude the others: `product_id` hides `product_name`.
    """
    patterns = _NAME_PATTERNS[role]  # Regular expressions, with the strongest sign first.
    rank_by_name = {}  # The index of the first pattern that a name matches.
    for name in names:
        matching = [rank for rank, pattern in enumerate(patterns) if re.search(pattern, name, re.IGNORECASE)]
        if matching:
            rank_by_name[name] = matching[0]
    ranked_names = sorted(rank_by_name, key=lambda name: rank_by_name[name])
    if role not in (USER, ITEM):
        return ranked_names

    def is_an_id(name: str) -> bool:
        is_only_the_role_word = re.fullmatch(patterns[rank_by_name[name]], name, re.IGNORECASE)
        return looks_like_an_id(name) or bool(is_only_the_role_word)

    return [name for name in ranked_names if is_an_id(name)] or ranked_names


def likeliest_name(names: Iterable[str], role: str) -> str | None:
    """Return the column name that most suggests a role, such as "price", or None if no name does."""
    return next(iter(names_for_role(names, role)), None)


def suggests_role(name: str, role: str) -> bool:
    """Say whether the name of a column or a file suggests a role, as `customer_id` does "user"."""
    return bool(names_for_role([name], role))


def looks_like_an_id(name: str) -> bool:
    """Say whether a column's name ends as those of ids and codes do, whose numbers are no quantities."""
    # The words paid, valid and void end in "id" too. After a small letter, "Id" is always a word of its own.
    endings = r"(?<!pa)(?<!val)(?<!vo)id|(?-i:[a-z]I[dD])|code|no|nr|key|sku|number|zip"
    return bool(re.search(f"({endings})$", name, re.IGNORECASE))
