"""Keeping passwords out of manifests and messages."""

import re

_SECRET_KEY = re.compile(r"(?i)password|pwd|secret|token|credential|(account|private).?key")
# A secret in a URL is a parameter's value, or follows the user's name: scheme://user:secret@host.
_SECRET_IN_URL = re.compile(
    r"(?i)(?P<parameter>password=|pwd=|token=|secret=)[^&;\s]*|(?P<user>://[^/:@]*:)\S*(?=@)"
)


def masked(text: str) -> str:
    """Write *** for each password that a URL in the text holds."""
    # Both groups are the text before the secret: `password=` or the like, and `://user:`.
    return _SECRET_IN_URL.sub(lambda found: f"{found['parameter'] or found['user']}***", text)


def masked_option(key: str, value: object) -> object:
    """Return the value of an option of Spark's reader, such as for JDBC, with *** in place of secrets."""
    if _SECRET_KEY.search(key):
        return "***"
    return masked(value) if isinstance(value, str) else value
