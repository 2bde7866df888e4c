"""Bad input, and the wording of its messages."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches

_REMEDY = r"""(?:[Ss]et|or|as in|such as) ([a-z]+(?:\.\w+)+) ?= ?("(?:\\.|[^"\\])*"|'[^']*'|\[[^][]*\]|\w+)"""


class InputError(ValueError):
    """A bad setting or bad input. The message names the cause and the remedy; a job exits with status 2."""


class EmptyPeriod(InputError):
    """A period has no events. A backfill goes on past it."""


class ExportError(RuntimeError):
    """A published run has not reached all of its destinations. A job exits with status 1."""


class SeveralErrors(InputError):
    """Some faults in one message. Each keeps its cause."""

    def __init__(self, errors: Iterable[InputError]) -> None:
        self.errors = list(errors)
        lines = [line for fault in self.errors for line in str(fault).splitlines()]
        once = reversed(dict.fromkeys(reversed(lines)))  # Several may have one remedy, such as the separator.
        super().__init__("\n".join([f"There are {len(self.errors)} faults.", *once]))


class ErrorCollector:
    """The faults of a config, gathered so that one start reports them all. Its block raises them."""

    def __init__(self) -> None:
        self._by_subject: dict[object, InputError] = {}

    def __enter__(self) -> "ErrorCollector":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, InputError):
            self.add(error)
        elif error:
            return
        errors = list(self._by_subject.values())
        if len(errors) == 1:
            raise errors[0]
        if errors:
            raise SeveralErrors(errors) from None

    def add(self, error: InputError, subject: object = None) -> None:
        """Keep a subject's first fault, since its others follow from that."""
        for fault in errors_in(error):
            self._by_subject.setdefault(subject or str(fault), fault)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Go on after the block, even if it finds a fault."""
        try:
            yield
        except InputError as error:
            self.add(error)


def errors_in(error: InputError) -> list[InputError]:
    return error.errors if isinstance(error, SeveralErrors) else [error]


def remedies_in(message: object) -> list[str]:
    """List the settings that a refusal tells the user to make, as `--set` takes them."""
    return [f"{key}={value}" for key, value in re.findall(_REMEDY, str(message))]


def first_match(signs: Mapping[str, str], trace: str) -> tuple[str, str] | None:
    """Find the first of these patterns that a trace has. Returns its line, and the text that goes with it."""
    lines = trace.splitlines()
    return next(
        ((line, text) for sign, text in signs.items() for line in lines if re.search(sign, line)), None
    )


def first_line(error: object) -> str:
    """Return the first line of an error from Spark or from the JVM."""
    text = str(getattr(error, "java_exception", error)).strip()
    return re.split(r"\n| SQLSTATE|; line \d", text)[0].rstrip(";.") + "."


def suggestion(wrong: str, names: Iterable[str]) -> str:
    """List the names that do exist, led by the likeliest one."""
    names = list(names)
    guess = get_close_matches(wrong, names, n=1)
    return (f"Did you mean {guess[0]!r}? " if guess else "") + f"There are: {', '.join(map(repr, names))}."
