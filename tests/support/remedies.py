"""Doing what a refusal says."""

import re

_SETTING = r"""([a-z]+(?:\.\w+)+) ?= ?("(?:\\.|[^"\\])*"|'[^']*'|\[\]|\w+)"""


def remedies_in(message):
    """The settings that a message tells the user to make, as for --set."""
    offered = re.findall(rf"(?:[Ss]et|or|as in|such as) {_SETTING}", str(message))
    return [f"{key}={value}" for key, value in offered]
