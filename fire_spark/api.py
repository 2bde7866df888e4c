"""FIRE's Python calls."""

from fire_spark.model import Fire
from recs_core.app.recommender import Recommender


class FireModel(Recommender):
    """A FIRE from `fit` or `load`. Its lists also have `source`, `because` and `because_strength`."""

    model_class = Fire


fit = FireModel.fit
load = FireModel.load
