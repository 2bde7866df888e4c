"""The errors that bad input causes, their remedies, and the wording of their messages."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches


@dataclass(frozen=True)
class Remedy:
    """A setting that would correct an error. In a message it prints as TOML: `events.decimal = ','`."""

    key: str  # Dotted, such as "events.options.sep".
    value: str | bool | int | list

    def __str__(self) -> str:
        return f"{self.key} = {self._toml_value()}"

    def as_override(self) -> str:
        """Return `KEY=VALUE`, as `--set` and `apply_overrides` take it."""
        return f"{self.key}={self._toml_value()}"

    def _toml_value(self) -> str:
        """Write the value as TOML, with text in single quotes where those can hold it."""
        value = self.value
        # TOML's single quotes take a backslash literally, and cannot hold a single quote or a line break.
        if isinstance(value, str) and value and value.isprintable() and "'" not in value:
            return f"'{value}'"
        return json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class Advice:
    """The part of a message that says what to do, with the remedies that its text names, best first."""

    text: str
    remedies: Sequence[Remedy] = ()

    def __str__(self) -> str:
        return self.text


class InputError(ValueError):
    """A bad setting or bad input. The message names the cause and the remedy; a job exits with status 2.

    `remedies` has the settings that the message advises, for a program to apply. They are alternatives, with
    the best first, and there may be none.
    """

    def __init__(self, message: str, remedies: Iterable[Remedy] = ()) -> None:
        super().__init__(message)
        self.remedies = list(remedies)


class EmptyPeriod(InputError):
    """A period has no events. A backfill skips that period and continues."""


class SuspectEvents(InputError):
    """A refusal that the night's new events may have caused, so the history sets their input batch aside."""


class StoreError(InputError):
    """A store or a server has failed a call. A job exits with status 2 only if its answer blames a setting.

    Raise it while handling the client's own error, which has that answer.
    """


class SourceChanged(RuntimeError):
    """An input file changed while it was being read. A job exits with status 1, since a retry may help."""


class ExportError(RuntimeError):
    """A published run has not reached all of its destinations. A job exits with status 1."""


class SeveralErrors(InputError):
    """Several errors in one message. `errors` has each, with its own cause and its own remedies."""

    def __init__(self, errors: Iterable[InputError]) -> None:
        """Join the errors' messages under a count of them, and offer the remedies of all."""
        self.errors = list(errors)
        lines = [line for error in self.errors for line in str(error).splitlines()]
        # Errors may share their advice, such as to set the separator. It is shown once, after the last.
        distinct_lines = reversed(dict.fromkeys(reversed(lines)))
        remedies = [remedy for error in self.errors for remedy in error.remedies]
        super().__init__("\n".join([f"There are {len(self.errors)} faults.", *distinct_lines]), remedies)

    def __reduce__(self) -> tuple:
        # By default, unpickling would call the constructor with the message.
        return type(self), (self.errors,), self.__dict__


class ErrorCollector:
    """Gathers the errors of a config, so that one start of a job reports them all.

    The gathered errors are raised at the end of the collector's `with` block.
    """

    def __init__(self) -> None:
        self._by_subject: dict[object, InputError] = {}

    def __enter__(self) -> "ErrorCollector":
        return self

    def __exit__(self, error_class: object, error: BaseException | None, traceback: object) -> None:
        """Raise the gathered errors as one, including an `InputError` that ended the block."""
        if isinstance(error, InputError):
            self.add(error)
        elif error is not None:
            return  # Any other exception propagates.
        errors = list(self._by_subject.values())
        if len(errors) == 1:
            raise errors[0]
        if errors:
            raise SeveralErrors(errors) from None

    def add(self, error: InputError, subject: object = None) -> None:
        """Keep an error, to be raised with the others when the collector's `with` block ends.

        `subject` is what the error is about, such as a setting, and by default its message. Only a subject's
        first error is kept, since later ones follow from it.
        """
        for single_error in errors_in(error):
            self._by_subject.setdefault(subject or str(single_error), single_error)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Keep an `InputError` that the block raises, and continue after the block."""
        try:
            yield
        except InputError as error:
            self.add(error)


def errors_in(error: InputError) -> list[InputError]:
    """Return the parts of a `SeveralErrors`, or else the error alone."""
    return error.errors if isinstance(error, SeveralErrors) else [error]


def first_match(signs: Mapping[str, str], trace: str) -> tuple[str, str] | None:
    """Find a known cause of failure in a stack trace.

    `signs` maps regular expressions, which are tried in order, to what to tell the user. Returns the first
    line that matches and the text for it, or None if nothing matches.
    """
    lines = trace.splitlines()
    for pattern, text in signs.items():
        for line in lines:
            if re.search(pattern, line):
                return line, text
    return None


def first_line(error: object) -> str:
    """Return the first line of an error from Spark or the JVM, without its SQL state and position."""
    # A Py4J error keeps the JVM's message in `java_exception`.
    text = str(getattr(error, "java_exception", error)).strip()
    line = re.split(r"\n| SQLSTATE|; line \d", text)[0]
    return line.rstrip(";.") + "."


def suggestion(wrong: str, names: Iterable[str]) -> str:
    """Return text that lists the valid names, after the name closest to `wrong` if any is close."""
    names = list(names)
    all_names = f"There are: {', '.join(map(repr, names))}."
    closest = get_close_matches(wrong, names, n=1)
    if closest:
        return f"Did you mean {closest[0]!r}? {all_names}"
    return all_names
