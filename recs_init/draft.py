"""The config that `recs-init` builds up, with the comments to write around its keys."""

import json
import re
import textwrap
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from recs_core.config.loading import apply_overrides
from recs_core.console import printable
from recs_core.errors import Remedy

_COMMENT_WIDTH = 108


class Suggestion(NamedTuple):
    """A setting that is written commented out, for the user to switch on."""

    value: Any
    comment: str


@dataclass
class Draft:
    """A config under construction. A `key` is a section and a setting, such as "events.user"."""

    tree: dict[str, dict[str, Any]] = field(default_factory=dict)  # The settings, by section and name.
    findings: list[str] = field(default_factory=list)  # The comments at the top of the file.
    comments: dict[str, list[str]] = field(default_factory=dict)  # By key, or by a section's name.
    suggestions: dict[str, Suggestion] = field(default_factory=dict)  # By key.

    def set(self, key: str, value: Any, comment: str | None = None) -> None:
        """Set a key such as "events.user" in the drafted config, with any comment to write above it."""
        section, name = key.split(".")
        self.tree.setdefault(section, {})[name] = value
        if comment:
            self.add_comment(key, comment)

    def suggest(self, key: str, value: Any, comment: str) -> None:
        """Offer a setting such as "items.price": it is written commented out, for the user to switch on."""
        self.suggestions[key] = Suggestion(value, comment)

    def add_comment(self, key_or_section: str, comment: str) -> None:
        """Add a comment to write above a key such as "events.user", or under a section's heading."""
        self.comments.setdefault(key_or_section, []).append(comment)

    def apply(self, remedy: Remedy, comment: str) -> None:
        """Set what an error's remedy advises in the drafted config, with a comment above it.

        A nested key is written inline, so the comment on `events.options.sep` goes above the line of
        `options`.
        """
        apply_overrides(self.tree, [remedy.as_override()])
        section, name, *_ = remedy.key.split(".")
        self.add_comment(f"{section}.{name}", comment)

    def as_toml(self) -> str:
        """Return the config file's text: what was found in the files, as comments, and then each section."""
        lines = _comment_lines(self.findings)
        for section in self.tree:
            lines += ["", *self._section_lines(section)]
        return "\n".join(lines) + "\n"

    def _section_lines(self, section: str) -> list[str]:
        """Return a section's lines of TOML: its settings with their comments, and then those only suggested.

        A suggested setting is written commented out.
        """
        lines = [f"[{section}]", *_comment_lines(self.comments.get(section, []))]
        for name, value in self.tree[section].items():
            lines += _comment_lines(self.comments.get(f"{section}.{name}", []))
            lines.append(f"{name} = {_toml_value(value)}")
        for key, suggestion in self.suggestions.items():
            suggested_section, name = key.split(".")
            if suggested_section == section:
                lines += _comment_lines([suggestion.comment])
                lines.append(f"# {name} = {_toml_value(suggestion.value)}")
        return lines


def unsure(doubt: str) -> str:
    """Mark a comment as being about a guess that the user should check."""
    return f"UNSURE: {doubt}"


def _comment_lines(comments: list[str]) -> list[str]:
    """Wrap each text into lines of TOML comments. An empty text gives a line with only "#"."""
    lines = []
    for comment in comments:
        wrapped = textwrap.wrap(printable(comment), _COMMENT_WIDTH, break_on_hyphens=False)
        lines += [f"# {line}" for line in wrapped] or ["#"]
    return lines


def _toml_value(value: Any) -> str:
    """Write a setting's value as TOML on one line, so that its comment stays beside it."""
    if isinstance(value, dict):
        pairs = [f"{_toml_key(key)} = {_toml_value(inner_value)}" for key, inner_value in value.items()]
        return f"{{ {', '.join(pairs)} }}"
    # JSON's text, numbers and arrays are valid TOML, except that TOML also needs DEL escaped.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _toml_key(key: str) -> str:
    """Write a key of an inline TOML table, such as a column's name, with quotes if it needs them."""
    needs_no_quotes = re.fullmatch("[A-Za-z0-9_]+", key)
    return key if needs_no_quotes else _toml_value(key)
