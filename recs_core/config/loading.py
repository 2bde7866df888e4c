"""From a TOML file and KEY=VALUE overrides to validated settings.

A `tree` is the config before validation: nested dicts, as TOML gives them.
"""

import tomllib
from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from recs_core.config.secrets import may_be_quoted
from recs_core.config.section import Section, has_named_sections, section_type
from recs_core.config.settings import Settings
from recs_core.errors import InputError, Remedy, SeveralErrors, suggestion


def load_settings(path: str | Path, overrides: Iterable[str] = ()) -> Settings:
    """Read a config file. Each override is a `KEY=VALUE`, as for `--set`."""
    return validate_settings(apply_overrides(read_toml(path), overrides))


def read_toml(path: str | Path) -> dict[str, Any]:
    """Return a config file as nested dicts, not yet validated. A byte order mark is allowed."""
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from None


def apply_overrides(tree: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    """Apply overrides such as `output.top_n=10` in place to `tree`, a config as nested dicts. Returns it."""
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            shown = f" {override}" if may_be_quoted("", override) else ""
            raise InputError(f"--set{shown}: write KEY=VALUE, such as output.top_n=10.")
        *parents, name = key.strip().split(".")
        section = tree
        for parent in parents:
            section = section.setdefault(parent, {})
            if not isinstance(section, dict):
                raise InputError(f"--set {key}: {parent} is a value and has no keys.")
        section[name] = _toml_or_text(text)
    return tree


def validate_settings(tree: Settings | dict[str, Any]) -> Settings:
    """Turn a config's nested dicts into `Settings`, or raise one `InputError` that names each bad key."""
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        errors = [_as_input_error(problem) for problem in error.errors()]
        raise (errors[0] if len(errors) == 1 else SeveralErrors(errors)) from None


def without_invalid_keys(tree: dict[str, Any]) -> Settings | None:
    """Return the settings of a config's nested dicts, with defaults in place of the invalid keys.

    A job can then try the valid keys on their tables, and report all mistakes in one start. Returns None if
    dropping keys cannot make the settings valid.
    """
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        locations = [problem["loc"] for problem in error.errors()]
    if any(len(location) < 2 for location in locations):  # The error is in a whole section, or between two.
        return None
    remaining = deepcopy(tree)
    for section, key, *_ in locations:
        remaining[str(section)].pop(key, None)
    # A missing key cannot be dropped. Dropping one key may make another invalid, hence the recursion.
    return None if remaining == tree else without_invalid_keys(remaining)


def _toml_or_text(text: str) -> Any:
    """Read an override's value as TOML, so that 10 is a number. Anything that is not TOML stays text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _as_input_error(problem: Mapping[str, Any]) -> InputError:
    """Turn one of pydantic's error records into an error that names the setting by its dotted key."""
    path = [str(part) for part in problem["loc"] if part != "[key]"]  # That marks a bad name of a section.
    key = ".".join(path)
    if problem["type"] == "extra_forbidden":
        known_keys = _section_at(path[:-1]).model_fields
        return InputError(f"Unknown setting {key}. {suggestion(path[-1], known_keys)}")

    value = problem["input"]
    subject = f"Bad setting {key}" if key else "Bad setting"
    # A dict is a whole section, which is not quoted.
    if not isinstance(value, dict) and may_be_quoted(key, value):
        subject += f" = {value!r}"
    if problem["type"] == "model_type":
        return InputError(f"{subject}: that is the name of a section. Write [{key}], and its keys below.")
    message = f"{subject}: {problem['msg'].removeprefix('Value error, ')}."
    lacks_brackets = problem["type"] == "list_type" and isinstance(value, str | int)
    if lacks_brackets:
        remedy = Remedy(key, [value])
        return InputError(f"{message} Set {remedy}.", [remedy])
    return InputError(message)


def _section_at(path: list[str]) -> type[Section]:
    """Return the class of the section that these nested names lead to."""
    section: type[Section] = Settings
    names = iter(path)
    for name in names:
        field = section.model_fields[name]
        section = section_type(field) or section
        if has_named_sections(field):
            next(names, None)  # Skips the NAME of `[lists.NAME]`.
    return section
