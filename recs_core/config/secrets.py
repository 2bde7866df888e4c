"""Keeping secrets out of manifests and messages. A reader's option is a secret unless it is listed here."""

import re
from collections.abc import Iterator
from typing import Any

HIDDEN = "***"

# The options of Spark's readers that say how to parse files, which version to read, or how to split a table.
_HARMLESS_OPTIONS = frozenset(
    """
    sep delimiter encoding charset quote escape chartoescapequoteescaping comment header linesep multiline
    mode nullvalue nanvalue emptyvalue ignoreleadingwhitespace ignoretrailingwhitespace maxcolumns
    maxcharspercolumn unescapedquotehandling enforceschema inferschema samplingratio locale timezone
    dateformat timestampformat timestampntzformat primitivesasstring prefersdecimal allowcomments
    allowsinglequotes allowunquotedfieldnames allownumericleadingzeros allownonnumericnumbers mergeschema
    datetimerebasemode int96rebasemode recursivefilelookup pathglobfilter modifiedbefore modifiedafter
    ignorecorruptfiles ignoremissingfiles versionasof timestampasof snapshot-id as-of-timestamp
    dbtable driver fetchsize numpartitions partitioncolumn lowerbound upperbound querytimeout
    """.split()  # noqa: SIM905
)
# A secret in a URL is a parameter's value, or follows the user's name: scheme://user:secret@host.
_SECRET_IN_URL = re.compile(
    r"(?i)(?P<parameter>password=|pwd=|token=|secret=)[^&;\s]*|(?P<user>://[^/:@]*:)\S*(?=@)"
)
_QUERY = re.compile(r"\?[\w.-]+=.*")  # A lone question mark is part of a glob.
_URI_PASSWORD = re.compile(r"://[^/:@]*:(\S*)@")
# Where a connection string has credentials: after `key=`, and in `user/password@` or `user:password@`.
_CREDENTIALS = re.compile(r"=([^&;\s]+)|[/:]([^/:@\s]+)(?=@)")
_MIN_SECRET_LENGTH = 4  # Hiding a shorter text would garble a message, and could be undone by guessing.
_PLAIN_VALUE = re.compile(r"[^@=?]*")  # Without these marks, a text is no connection string.


def masked(text: str) -> str:
    """Write *** for each password that a URL in the text holds."""
    # Both groups are the text before the secret: `password=` or the like, and `://user:`.
    return _SECRET_IN_URL.sub(lambda found: f"{found['parameter'] or found['user']}{HIDDEN}", text)


def public_path(path: str) -> str:
    """Return a path or URI without its password and its query, which may hold a signature."""
    return _QUERY.sub(f"?{HIDDEN}", masked(path)) if "://" in path else path


def public_option(key: str, value: object) -> object:
    """Return the value of an option of Spark's reader if it is known to be harmless, and otherwise ***."""
    return value if key.lower() in _HARMLESS_OPTIONS else HIDDEN


def may_be_quoted(key: str, value: object) -> bool:
    """Say whether a message may quote the bad value of the setting with this dotted key."""
    takes_secrets = "options" in key.split(".") or key.endswith("url_env")
    return not takes_secrets and _PLAIN_VALUE.fullmatch(repr(value)) is not None


class Redactor:
    """Hides a config's secrets in any text, such as a database driver's error that quotes its URL."""

    def __init__(self) -> None:
        self._secrets: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def learn(self, config: dict[str, Any]) -> None:
        """Note the secrets of a config, given as nested dicts that need not be valid."""
        self._secrets |= {secret for secret in _secrets_in(config) if len(secret) >= _MIN_SECRET_LENGTH}

    def redact(self, text: str) -> str:
        """Write *** for each secret in the text. The longest go first, since a URL holds its password."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", HIDDEN, text)
        return text


def _secrets_in(section: dict[str, Any]) -> Iterator[str]:
    """Yield the texts of a config section, at any depth, that no message may show."""
    for key, value in section.items():
        if key == "options" and isinstance(value, dict):
            yield from _secrets_in_options(value)
        elif isinstance(value, dict):
            yield from _secrets_in(value)
        elif isinstance(value, str) and "://" in value:
            yield from _URI_PASSWORD.findall(value)
            yield from (query.removeprefix("?") for query in _QUERY.findall(value))


def _secrets_in_options(options: dict[str, Any]) -> Iterator[str]:
    """Yield each option's value that is not known to be harmless, and the credentials inside it."""
    for key, value in options.items():
        if key.lower() in _HARMLESS_OPTIONS:
            continue
        text = str(value)
        parts = [part for groups in _CREDENTIALS.findall(text) for part in groups]
        yield from (part for part in [text, *parts] if part.lower() not in ("true", "false"))
