"""FIRE in `pyspark.ml`, with the names of its ALS. docs/from-als.md has the differences."""

from typing import Any

from fire_spark.api import FireModel
from recs_core.app.ml.stages import RecommenderEstimator, RecommenderModel

__all__ = ["FIRE", "FIREModel"]


class FIREModel(RecommenderModel):
    """What `FIRE.fit` returns."""

    calls = FireModel


class FIRE(RecommenderEstimator):
    """It takes ratings for weights, whatever `implicitPrefs` says."""

    model = FIREModel

    def own_settings(self, has_ratings: bool) -> dict[str, dict[str, Any]]:
        keys = {"rank": "rank", "maxIter": "svd_passes"}
        return {"fire": {key: self.getOrDefault(name) for name, key in keys.items() if self.isSet(name)}}
