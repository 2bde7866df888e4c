"""DFM's Python calls."""

from pyspark.sql import DataFrame

from dfm_spark.model import Dfm
from recs_core.app.recommender import Recommender


class DfmModel(Recommender):
    """A DFM from `fit` or `load`. Its lists also have the column `code_score`."""

    model_class = Dfm

    def codes(self) -> DataFrame:
        """Return field, value, weight and code for every feature that training met."""
        model = self._fitted.model
        assert isinstance(model, Dfm)
        return model.codes_table()


fit = DfmModel.fit
load = DfmModel.load
