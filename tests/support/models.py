"""Every model behind the same calls, with settings that each accepts."""

import re
from pathlib import Path

import pytest

from recs_core.app.recommender import Recommender
from recs_models import registry

QUICK = {"evaluation": {"als": {"rank": 2, "maxIter": 2}}}


def _example_model():
    """Run the model in CONTRIBUTING.md. As a class of `__main__`, it reaches the workers by value."""
    page = (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text()
    [code] = re.findall(r"(?s)```python\n(.*?)```", page)
    names = {"__name__": "__main__"}
    exec(code, names)
    return names["Affinity"]


MODELS = registry.MODELS | {"affinity": _example_model()}


def every_model(*quick):
    """The models' names as parameters, of which `make test` runs only the `quick` ones."""
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in MODELS]


def calls_of(name):
    return type(name, (Recommender,), {"model_class": MODELS[name]})
