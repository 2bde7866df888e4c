"""From a TOML file and KEY=VALUE overrides to checked settings."""

import json
import tomllib
from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from pydantic import ValidationError

import recs_core
from recs_core.config.secrets import masked
from recs_core.config.settings import Config, Section, section_type
from recs_core.errors import InputError, SeveralFaults, choices


def load_settings(path: str | Path, overrides: Iterable[str] = ()) -> Config:
    """Read a config file. Each override is a `KEY=VALUE`, as for `--set`."""
    return checked(overridden(read_toml(path), overrides))


def read_toml(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from None


def overridden(tree: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    """Apply `KEY=VALUE` overrides to the tree, in place."""
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"--set {override}: write KEY=VALUE, such as output.top_n=10.")
        *parents, name = key.strip().split(".")
        section = tree
        for parent in parents:
            section = section.setdefault(parent, {})
            if not isinstance(section, dict):
                raise InputError(f"--set {override}: {parent} is a value and has no keys.")
        section[name] = _toml_or_text(text)
    return tree


def checked(tree: Config | dict[str, Any]) -> Config:
    try:
        return recs_core.Settings.model_validate(tree)
    except ValidationError as error:
        faults = [InputError(_describe(problem)) for problem in error.errors()]
        raise (faults[0] if len(faults) == 1 else SeveralFaults(faults)) from None


def without_faulty_keys(tree: dict[str, Any]) -> Config | None:
    """Leave out the keys that are refused, so that the others can still be tried on their tables."""
    try:
        return recs_core.Settings.model_validate(tree)
    except ValidationError as error:
        rest, places = deepcopy(tree), [problem["loc"][:2] for problem in error.errors()]
    if any(len(place) < 2 for place in places):  # A whole section is at fault.
        return None
    for section, key in places:
        rest[str(section)].pop(key, None)
    return None if rest == tree else without_faulty_keys(rest)


def _toml_or_text(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _describe(problem: Mapping[str, Any]) -> str:
    place = [str(part) for part in problem["loc"]]
    key = ".".join(place)
    if problem["type"] == "extra_forbidden":
        return f"Unknown setting {key}. {choices(place[-1], _section_at(place[:-1]).model_fields)}"
    shown = "" if isinstance(problem["input"], dict) else masked(f" = {problem['input']!r}")
    is_bare = problem["type"] == "list_type" and isinstance(problem["input"], str | int)
    remedy = f" Set {key} = {json.dumps([problem['input']], ensure_ascii=False)}." if is_bare else ""
    cause = problem["msg"].removeprefix("Value error, ")
    return f"Bad setting{' ' * bool(key)}{key}{shown}: {cause}.{remedy}"


def _section_at(place: list[str]) -> type[Section]:
    section = recs_core.Settings
    for name in place:
        section = section_type(section.model_fields[name])
    return section
