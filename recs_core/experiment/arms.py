"""Who is in the control group. It follows from the user's id alone, so no run needs to remember it."""

import hashlib

import numpy as np
import pyarrow as pa

from recs_core.config.lists import ExperimentSettings
from recs_core.numerics.arrow import ids_as_text
from recs_core.numerics.spellings import spelling_keys

MODEL = "model"
CONTROL = "control"


def in_control_group(user_ids: pa.Array, experiment: ExperimentSettings) -> np.ndarray:
    """Mark the users of the control group. A visitor without an id is in none.

    docs/experiments.md states this hash, and changing it would move users in a running experiment. It takes
    the id's spelling key, so that a user stays where they are if 007 is one day written as the number 7.
    """
    keys = spelling_keys(ids_as_text(user_ids)).to_pylist()
    return np.array(
        [key is not None and _draw(experiment.name, key) < experiment.control for key in keys], bool
    )


def arm_names(is_control: np.ndarray) -> pa.Array:
    """Return the column `arm` for these marks."""
    return pa.array([MODEL, CONTROL]).take(is_control.astype(np.int8))


def _draw(experiment_name: str, user_key: str) -> float:
    """Return a uniform number in [0, 1): the first four bytes of a SHA-256, as a share of their range."""
    digest = hashlib.sha256(f"{experiment_name}:{user_key}".encode()).digest()
    return int.from_bytes(digest[:4]) / 2**32
