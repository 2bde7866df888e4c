"""Ids as a caller writes them, matched with a run's ids of any type: 42, "42" and "042" are one user."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from recs_core.errors import InputError
from recs_core.numerics.arrow import ids_as_text
from recs_core.numerics.spellings import spelling_keys


def id_keys(ids: pa.Array, exactly: bool) -> pa.Array:
    """Return the texts by which ids match. With `exactly`, other spellings are other ids."""
    texts = ids_as_text(ids)
    return texts if exactly else spelling_keys(texts)


def as_texts(ids: Sequence[Any]) -> pa.Array:
    """Write a caller's ids as the run would. A number, a text and bytes may each stand for an id."""
    texts = []
    for value in ids:
        try:
            texts.append(value if isinstance(value, str) else ids_as_text(pa.array([value]))[0].as_py())
        except (pa.ArrowException, OverflowError):
            raise InputError(f"{value!r} is no id. Give a text or a number.") from None
    return pa.array(texts, pa.string())
