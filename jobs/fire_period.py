"""Publish FIRE's tables for one period: spark-submit jobs/fire_period.py --help"""

from fire_spark.job import main

if __name__ == "__main__":
    main()
