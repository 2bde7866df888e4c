"""DFM, as the pipeline and a program know it."""

from pyspark.sql import DataFrame

from dfm_spark import fitting, settings, stored, tuning
from recs_core.model import Model
from recs_core.recommender import Recommender

DFM = Model(
    name="dfm",
    title="DFM",
    settings=settings.DfmSettings,
    is_ranked=True,
    check=settings.check,
    fit=fitting.fit,
    load=stored.load,
    warm_start=settings.WARM_START,
    search_spaces=tuning.search_spaces,
)


class DfmModel(Recommender, model=DFM):
    """A DFM from `fit` or `load`. Its lists also have the column `code_score`."""

    def codes(self) -> DataFrame:
        """Return field, value, weight and code for every feature that training met."""
        return self._lent(self._top_n.fitted.state(False).tables["codes"])


fit, load = DfmModel.fit, DfmModel.load
