"""A config in the making, with a remark on each key."""

import json
import re
import textwrap
from dataclasses import dataclass, field
from typing import Any

from recs_core.config.loading import apply_overrides
from recs_core.console import printable


@dataclass
class Draft:
    """The settings, what was seen, and what the user should check."""

    tree: dict[str, dict[str, Any]] = field(default_factory=dict)
    findings: list[str] = field(default_factory=list)
    remarks: dict[str, list[str]] = field(default_factory=dict)  # By dotted key, or by section.
    offers: dict[str, tuple[Any, str]] = field(default_factory=dict)  # Keys to write as comments.

    def set(self, key: str, value: Any, remark: str | None = None) -> None:
        section, name = key.split(".")
        self.tree.setdefault(section, {})[name] = value
        self.remark(key, remark)

    def remark(self, key: str, text: str | None) -> None:
        if text:
            self.remarks.setdefault(key, []).append(text)

    def apply(self, remedy: str, remark: str) -> None:
        apply_overrides(self.tree, [remedy])
        self.remark(".".join(remedy.partition("=")[0].split(".")[:2]), remark)

    def as_toml(self) -> str:
        lines = [line for finding in self.findings for line in _comment(finding)]
        for section, keys in self.tree.items():
            lines += ["", f"[{section}]", *self._remarks_on(section)]
            for name, value in keys.items():
                lines += [*self._remarks_on(f"{section}.{name}"), f"{name} = {_toml(value)}"]
            for key, (value, remark) in self.offers.items():
                if key.startswith(f"{section}."):
                    lines += [*_comment(remark), f"# {key.partition('.')[2]} = {_toml(value)}"]
        return "\n".join(lines) + "\n"

    def _remarks_on(self, key: str) -> list[str]:
        return [line for remark in self.remarks.get(key, []) for line in _comment(remark)]


def unsure(doubt: str) -> str:
    return f"UNSURE: {doubt}"


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(printable(text), 108, break_on_hyphens=False)] or ["#"]


def _toml(value: Any) -> str:
    """Write a value on one line, so that its remark stays beside it."""
    if isinstance(value, dict):
        pairs = [
            f"{x if re.fullmatch('[A-Za-z0-9_]+', x) else _toml(x)} = {_toml(y)}" for x, y in value.items()
        ]
        return f"{{ {', '.join(pairs)} }}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
