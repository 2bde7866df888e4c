"""Serving a published run in one process, with no Spark. Nothing here may import pyspark."""
