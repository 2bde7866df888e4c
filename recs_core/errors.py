"""Bad input, and the wording of its messages."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A bad setting or bad input. The message names the cause and the remedy; a job exits with status 2."""


class EmptyPeriod(InputError):
    """A period has no events. A backfill goes on past it."""


class Faults:
    """The faults of a config, gathered so that one start reports them all. Its block raises them."""

    def __init__(self) -> None:
        self._by_subject: dict[object, InputError] = {}

    def __enter__(self) -> "Faults":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, InputError):
            self.add(error)
        elif error:
            return
        errors = list(self._by_subject.values())
        if len(errors) == 1:
            raise errors[0]
        if errors:  # Several faults may have one remedy, such as the separator.
            lines = [line for found in errors for line in str(found).splitlines()]
            once = reversed(dict.fromkeys(reversed(lines)))
            raise InputError("\n".join([f"There are {len(errors)} faults.", *once])) from None

    def add(self, error: InputError, subject: object = None) -> None:
        """Keep a subject's first fault, since its others follow from that."""
        self._by_subject.setdefault(subject or str(error), error)

    @contextmanager
    def noted(self) -> Iterator[None]:
        """Go on after the block, even if it finds a fault."""
        try:
            yield
        except InputError as error:
            self.add(error)


def first_line(error: object) -> str:
    """Return the first line of an error from Spark or from the JVM."""
    text = str(getattr(error, "java_exception", error)).strip()
    return re.split(r"\n| SQLSTATE|; line \d", text)[0].rstrip(";.") + "."


def choices(wrong: str, names: Iterable[str]) -> str:
    """List the names that do exist, led by the likeliest one."""
    names = list(names)
    guess = get_close_matches(wrong, names, n=1)
    return (f"Did you mean {guess[0]!r}? " if guess else "") + f"There are: {', '.join(map(repr, names))}."
