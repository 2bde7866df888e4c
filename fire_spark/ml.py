"""FIRE in `pyspark.ml`, with the names of its ALS. docs/from-als.md has the differences."""

from typing import Any

from fire_spark.api import FireModel
from recs_core.app.ml.stages import RecommenderEstimator, RecommenderModel

__all__ = ["FIRE", "FIREModel"]


class FIREModel(RecommenderModel):
    """What `FIRE.fit` returns."""

    recommender_class = FireModel


class FIRE(RecommenderEstimator):
    """The estimator. FIRE treats ratings as weights of events, whatever `implicitPrefs` says."""

    model = FIREModel

    def model_settings(self, has_ratings: bool) -> dict[str, dict[str, Any]]:
        """Translate the ALS params that the caller has set into the section `[fire]`.

        `has_ratings` is unused, since FIRE has no separate mode for ratings.
        """
        setting_of_param = {"rank": "rank", "maxIter": "svd_passes"}
        section = {}
        for param, setting in setting_of_param.items():
            if self.isSet(param):
                section[setting] = self.getOrDefault(param)
        return {"fire": section}
