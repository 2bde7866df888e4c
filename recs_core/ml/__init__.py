"""The base of each model's `pyspark.ml` classes, which is a thin layer over `fit`."""

from recs_core.ml.stages import RecommenderEstimator, RecommenderModel
