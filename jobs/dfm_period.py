"""Publish DFM's tables for one period: spark-submit jobs/dfm_period.py --help"""

from dfm_spark.job import main

if __name__ == "__main__":
    main()
