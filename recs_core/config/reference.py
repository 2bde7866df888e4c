"""The settings' own descriptions, as a page and as --help. `make docs` writes docs/settings.md."""

import inspect
import json
import re
import textwrap
from collections.abc import Iterator

from recs_core.config.section import Section, section_type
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
Row = tuple[str, str, str]  # A key, its default and its meaning.


def as_markdown() -> str:
    lines = [_INTRODUCTION]
    for title, purpose, rows in _tables():
        lines += [f"## {title}\n", textwrap.fill(purpose, 116, break_on_hyphens=False) + "\n"]
        lines += ["| Key | Default | Meaning |", "|---|---|---|"]
        lines += [f"| `{key}` | {default and f'`{default}`'} | {meaning} |" for key, default, meaning in rows]
        lines += [""]
    return "\n".join(lines)


def as_help() -> str:
    lines = []
    for title, purpose, rows in _tables():
        lines += ["", _plain(f"{title}: {purpose}", "")]
        for key, default, meaning in rows:
            lines += [f"  {key}{default and ' = '}{default}", _plain(meaning, " " * 6)]
    return "\n".join(lines)


def _tables() -> Iterator[tuple[str, str, list[Row]]]:
    """Yield each table's title, purpose and rows. An inherited key is shown the first time only."""
    settings, shown = Settings, set()

    def rows(section: type[Section], prefix: str = "") -> Iterator[Row]:
        for name, field in section.model_fields.items():
            owner = next(base for base in section.__mro__ if name in inspect.get_annotations(base))
            if not field.description and section is not settings and (inner := section_type(field)):
                yield from rows(inner, f"{name}.")
            elif field.description and (owner, prefix, name) not in shown:
                shown.add((owner, prefix, name))
                is_empty = field.is_required() or field.default in (None, [], {})
                yield prefix + name, "" if is_empty else json.dumps(field.default), _line(field.description)

    yield "Top level", "This stands above the first table.", list(rows(settings))
    yield "Any table", _line(Source.__doc__), list(rows(Source))
    for name, field in settings.model_fields.items():
        if section := section_type(field):
            yield f"`[{name}]`", _line(section.__doc__), list(rows(section))


def _line(text: str | None) -> str:
    return " ".join((text or "").split())


def _plain(markdown: str, indent: str) -> str:
    text = re.sub(r"\[([^][]+)\]\(([^)#]+)[^)]*\)", r"\1 (docs/\2)", markdown).replace("`", "")
    return textwrap.fill(text, 100, initial_indent=indent, subsequent_indent=indent)


if __name__ == "__main__":
    print(as_markdown(), end="")
