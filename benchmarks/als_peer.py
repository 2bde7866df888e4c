"""MLlib's ALS as a whole command, on a Parquet log with integer ids: als_peer.py EVENTS OUTPUT BLOCKS"""

import sys

from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

events, output, blocks = sys.argv[1], sys.argv[2], int(sys.argv[3])
spark = SparkSession.builder.config("spark.log.level", "ERROR").getOrCreate()
# This fails without a native BLAS, which would be unfair to ALS.
print("BLAS:", spark._jvm.dev.ludovic.netlib.blas.NativeBLAS.getInstance().getClass().getSimpleName())
log = spark.read.parquet(events).select("user", "item", F.lit(1.0).alias("rating"))
als = ALS(implicitPrefs=True, rank=64, maxIter=10, numUserBlocks=blocks, numItemBlocks=blocks, seed=0)
als.fit(log).recommendForAllUsers(20).write.parquet(output, mode="overwrite")
