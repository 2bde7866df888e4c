"""Every model behind the same calls, with settings that each accepts."""

from types import new_class

import pytest

from recs_core.recommender import Recommender
from recs_models.settings import MODELS

QUICK = {"evaluation": {"als": {"rank": 2, "maxIter": 2}}}


def every_model(*quick):
    """The models' names as parameters, of which `make test` runs only the `quick` ones."""
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in MODELS]


def calls_of(name):
    return new_class(name, (Recommender,), {"model": MODELS[name]})
