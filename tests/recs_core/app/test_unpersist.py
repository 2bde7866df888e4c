"""What a fit puts on the cluster is freed, and a program that goes on afterwards still works."""

from pathlib import Path

import pytest
from pyspark import SparkFiles

import dfm_spark
import fire_spark
from recs_core import InputError
from tests.support.frames import frame, lists
from tests.support.logs import two_tastes

SETTINGS = {"fire": {"rank": 2}, "dfm": {"bits": 8, "rounds": 1, "scale": 0.1, "confidence": 1, "penalty": 0}}


def cached(spark):
    return set(spark.sparkContext._jsc.getPersistentRDDs())


def files(spark):
    return {*Path(SparkFiles.getRootDirectory()).rglob("broadcast-*"), *spark.sparkContext.listFiles}


@pytest.mark.slow
@pytest.mark.parametrize(
    "package", [fire_spark, pytest.param(dfm_spark, marks=pytest.mark.slow)], ids=["fire", "dfm"]
)
def test_tables_outlive_unpersist_and_close_frees_all_that_a_fit_made(spark, package):
    before = cached(spark), files(spark)
    model = package.fit(frame(spark, two_tastes(20)), SETTINGS)
    expected = lists(model.recommendations())
    model.recommendations().createOrReplaceTempView("kept_lists")
    assert cached(spark) - before[0]

    model.unpersist()
    assert cached(spark) <= before[0]
    assert lists(spark.table("kept_lists")) == lists(model.recommendations()) == expected
    assert files(spark) - before[1]

    model.close()
    assert files(spark) <= before[1]
    with pytest.raises(InputError, match="has been closed"):
        model.recommendations()
    spark.catalog.dropTempView("kept_lists")
