"""DFM in `pyspark.ml`, with the names of its ALS. docs/from-als.md has the differences."""

from math import ceil
from typing import Any

from pyspark.sql import Column

from dfm_spark.api import DfmModel
from recs_core.app.ml.stages import RecommenderEstimator, RecommenderModel

__all__ = ["DFM", "DFMModel"]


class DFMModel(RecommenderModel):
    """What `DFM.fit` returns."""

    calls = DfmModel

    def as_prediction(self, score: Column) -> Column:
        """Map a predicted rating back from ±2 · bits onto the ratings' own range."""
        if not (ratings := self._fitted.model.manifest()["ratings"]):
            return score
        low, high = ratings
        return (low + high) / 2 + score * (high - low) / (4 * self._fitted.settings.dfm.bits)


class DFM(RecommenderEstimator):
    """It predicts ratings if there are any, unless `implicitPrefs` is set."""

    model = DFMModel

    def own_settings(self, has_ratings: bool) -> dict[str, dict[str, Any]]:
        own: dict[str, Any] = {
            "objective": "rating" if has_ratings and not self.getImplicitPrefs() else "ranking"
        }
        own |= {"bits": 8 * ceil(self.getRank() / 8)} if self.isSet("rank") else {}
        return {"dfm": own | ({"rounds": self.getMaxIter()} if self.isSet("maxIter") else {})}
