"""The least that a PySpark job does: it copies rows through Python. copy_peer.py EVENTS OUTPUT"""

import sys

from pyspark.sql import SparkSession

events, output = sys.argv[1:]
spark = SparkSession.builder.config("spark.log.level", "ERROR").getOrCreate()
log = spark.read.parquet(events)
log.mapInArrow(lambda batches: batches, log.schema).write.parquet(output, mode="overwrite")
