"""The settings' own descriptions, as a page and as --help. `make docs` writes docs/settings.md."""

import inspect
import json
import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from pydantic.fields import FieldInfo

from recs_core.config.section import Section, has_named_sections, section_type
from recs_core.config.settings import Settings
from recs_core.config.sources import Source

_INTRODUCTION = """\
# Settings

One TOML file serves every job. `--set KEY=VALUE` overrides a setting; the value is TOML, or else
plain text. An unknown key is refused. Relative paths start at the working directory, and any Hadoop URI
works. [conf/](../conf) has commented examples, and `--help` prints these tables.

`--period` takes a label (`2011-11`, `2011-W45`, `2011-11-07`) or any date inside the period, and by default
is the period of the latest event. A model's job also takes a range, `--period 2011-01..2011-06`, and
[`--rollback`](operations.md#rolling-back).
"""
_PAGE_WIDTH = 116
_HELP_WIDTH = 100
_LINK = re.compile(r"\[(?P<text>[^][]+)\]\((?P<page>[^)#]+)[^)]*\)")  # [text](page#anchor)


class _Row(NamedTuple):
    """One setting."""

    key: str
    default: str  # As JSON, or "" if the setting is required or unset by default.
    meaning: str


class _Table(NamedTuple):
    """The settings of one section."""

    title: str
    purpose: str
    rows: list[_Row]


def as_markdown() -> str:
    """Return the text of docs/settings.md: a table of keys, defaults and meanings for each config section."""
    lines = [_INTRODUCTION]
    for table in _tables():
        lines += [f"## {table.title}", ""]
        lines += [textwrap.fill(table.purpose, _PAGE_WIDTH, break_on_hyphens=False), ""]
        lines += ["| Key | Default | Meaning |", "|---|---|---|"]
        for row in table.rows:
            default = f"`{row.default}`" if row.default else ""
            lines.append(f"| `{row.key}` | {default} | {row.meaning} |")
        lines.append("")
    return "\n".join(lines)


def as_help() -> str:
    """Return every setting with its default and its meaning as plain text, for the end of --help."""
    lines = []
    for table in _tables():
        lines += ["", _as_plain_text(f"{table.title}: {table.purpose}", indent="")]
        for row in table.rows:
            lines.append(f"  {row.key} = {row.default}" if row.default else f"  {row.key}")
            lines.append(_as_plain_text(row.meaning, indent=" " * 6))
    return "\n".join(lines)


def _tables() -> Iterator[_Table]:
    """Yield the tables of the settings' manual, whose text comes from the settings' docstrings.

    First come the top level's keys, then those that all input tables share, and then each section's.
    """
    # The keys that have a row already, so that a section does not repeat the keys that it inherits.
    listed: set[tuple[type, str]] = set()
    yield _Table("Top level", "This stands above the first table.", _rows(Settings, listed))
    yield _Table("Any table", _on_one_line(Source.__doc__), _rows(Source, listed))
    for name, field in Settings.model_fields.items():
        section = section_type(field)
        if section:
            title = f"`[{name}.NAME]`" if has_named_sections(field) else f"`[{name}]`"
            yield _Table(title, _on_one_line(section.__doc__), _rows(section, listed))


def _rows(section: type[Section], listed: set[tuple[type, str]], prefix: str = "") -> list[_Row]:
    """Return the manual's rows for a config section: one for each key that has a docstring.

    A subsection without a docstring gives rows for its own keys, with its name as their `prefix`. `listed`
    collects each row's key with the class that declares it, so an inherited key gets only one row.
    """
    rows = []
    for name, field in section.model_fields.items():
        subsection = section_type(field)
        if field.description:
            key = prefix + name
            declaring_class = next(base for base in section.__mro__ if name in inspect.get_annotations(base))
            if (declaring_class, key) not in listed:
                listed.add((declaring_class, key))
                rows.append(_Row(key, _default_of(field), _on_one_line(field.description)))
        elif subsection and section is not Settings:  # The top level's sections have tables of their own.
            rows += _rows(subsection, listed, prefix=f"{name}.")
    return rows


def _default_of(field: FieldInfo) -> str:
    """Return a setting's default as the manual shows it: JSON, or "" if it is required, unset or empty."""
    has_no_default = field.is_required() or field.default in (None, [], {})
    return "" if has_no_default else json.dumps(field.default)


def _on_one_line(text: str | None) -> str:
    return " ".join((text or "").split())


def _as_plain_text(markdown: str, indent: str) -> str:
    """Wrap Markdown for a terminal, without its backticks, and with each link as "text (docs/page)"."""
    text = _LINK.sub(r"\g<text> (docs/\g<page>)", markdown).replace("`", "")
    return textwrap.fill(text, _HELP_WIDTH, initial_indent=indent, subsequent_indent=indent)


if __name__ == "__main__":
    print(as_markdown(), end="")
