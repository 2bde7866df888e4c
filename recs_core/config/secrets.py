"""Keeping passwords out of manifests and messages."""

import re

_KEY = re.compile(r"(?i)password|pwd|secret|token|credential|(account|private).?key")
_IN_A_URL = re.compile(r"(?i)(password=|pwd=|token=|secret=)[^&;\s]*|(://[^/:@]*:)\S*(?=@)")


def is_secret(key: str) -> bool:
    return bool(_KEY.search(key))


def masked(text: str) -> str:
    """Write *** for each password that a URL in the text holds."""
    return _IN_A_URL.sub(lambda found: f"{found[1] or found[2]}***", text)
