"""Bad input, and the wording of its messages."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A bad setting or bad input. The message names the cause and the remedy; a job exits with status 2."""


class EmptyPeriod(InputError):
    """A period has no events. A backfill goes on past it."""


def first_line(error: object) -> str:
    """Return the first line of an error from Spark or from the JVM."""
    text = str(getattr(error, "java_exception", error)).strip()
    return re.split(r"\n| SQLSTATE|; line \d", text)[0].rstrip(";.") + "."


def choices(wrong: str, names: Iterable[str]) -> str:
    """List the names that do exist, led by the likeliest one."""
    names = list(names)
    guess = get_close_matches(wrong, names, n=1)
    return (f"Did you mean {guess[0]!r}? " if guess else "") + f"There are: {', '.join(map(repr, names))}."
