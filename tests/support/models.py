"""Every model behind the same calls, with settings that each accepts."""

from types import new_class

from recs_core.recommender import Recommender
from recs_models.settings import MODELS

QUICK = {"evaluation": {"als": {"rank": 2, "maxIter": 2}}}


def calls_of(name):
    return new_class(name, (Recommender,), {"model": MODELS[name]})
