"""The base of each model's `pyspark.ml` classes, which is a thin layer over `fit`."""
