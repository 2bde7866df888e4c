"""FIRE, as the pipeline and a program know it."""

from fire_spark import fitting, settings, stored, tuning
from recs_core.model import Model
from recs_core.recommender import Recommender

FIRE = Model(
    name="fire",
    title="FIRE",
    settings=settings.FireSettings,
    is_ranked=True,
    fit=fitting.fit,
    load=stored.load,
    warm_start=settings.WARM_START,
    search_spaces=tuning.search_spaces,
    parts=tuning.parts,
)


class FireModel(Recommender, model=FIRE):
    """A FIRE from `fit` or `load`. Its lists also have `source`, `because` and `because_strength`."""


fit, load = FireModel.fit, FireModel.load
