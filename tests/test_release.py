"""What a fit puts on the cluster is freed, and a program that goes on afterwards still works."""

from pathlib import Path

import pytest
from pyspark import SparkFiles

import dfm_spark
import fire_spark
from tests.support.frames import frame, lists
from tests.support.logs import two_tastes

SETTINGS = {"fire": {"rank": 2}, "dfm": {"bits": 8, "rounds": 1, "scale": 0.1, "confidence": 1, "penalty": 0}}


def held(spark):
    files = set(Path(SparkFiles.getRootDirectory()).rglob("broadcast-*"))
    return files | {*spark.sparkContext.listFiles, *spark.sparkContext._jsc.getPersistentRDDs()}


@pytest.mark.parametrize("package", [fire_spark, dfm_spark], ids=["fire", "dfm"])
@pytest.mark.slow
def test_unpersist_frees_all_that_a_fit_made(spark, package):
    before = held(spark)
    model = package.fit(frame(spark, two_tastes(20)), SETTINGS)
    assert model.recommendations().count()
    assert held(spark) - before
    model.unpersist()
    assert held(spark) <= before


@pytest.mark.slow
def test_tables_and_the_model_still_work_after_unpersist(spark):
    before = held(spark)
    model = fire_spark.fit(frame(spark, two_tastes(20)), SETTINGS)
    kept = model.recommendations().where("rank <= 3")
    model.unpersist()
    assert lists(kept) == lists(model.recommendations().where("rank <= 3"))
    del kept
    model.unpersist()
    assert held(spark) <= before
