"""DFM in `pyspark.ml`, with the names of its ALS. docs/from-als.md has the differences."""

from math import ceil
from typing import Any

from pyspark.sql import Column

from dfm_spark.api import DfmModel
from recs_core.app.ml.stages import RecommenderEstimator, RecommenderModel

__all__ = ["DFM", "DFMModel"]


class DFMModel(RecommenderModel):
    """What `DFM.fit` returns."""

    recommender_class = DfmModel

    def as_prediction(self, score: Column) -> Column:
        """Turn the model's score into the column `prediction`. A ranking score stays as it is.

        Training maps the range of the ratings onto −2 · bits to 2 · bits, so a predicted rating is mapped
        back.
        """
        rating_range = self._fitted.model.manifest()["ratings"]
        if rating_range is None:
            return score
        lowest, highest = rating_range
        bits = self._fitted.settings.dfm.bits
        return (lowest + highest) / 2 + score * (highest - lowest) / (4 * bits)


class DFM(RecommenderEstimator):
    """DFM as an Estimator. It predicts ratings if the data has any, unless `implicitPrefs` is set."""

    model = DFMModel

    def model_settings(self, has_ratings: bool) -> dict[str, dict[str, Any]]:
        """Translate ALS's parameters into the section `[dfm]`. The rank is rounded up to whole bytes.

        ALS's rank becomes the number of bits in a code.
        """
        predicts_ratings = has_ratings and not self.getImplicitPrefs()
        section: dict[str, Any] = {"objective": "rating" if predicts_ratings else "ranking"}
        if self.isSet("rank"):
            section["bits"] = 8 * ceil(self.getRank() / 8)
        if self.isSet("maxIter"):
            section["rounds"] = self.getMaxIter()
        return {"dfm": section}
