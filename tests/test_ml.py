"""A program that was written for MLlib's ALS, with each of our Estimators in its place."""

import random

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import SQLTransformer
from pyspark.ml.recommendation import ALS
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from pyspark.sql import functions as F

from dfm_spark.ml import DFM
from fire_spark.ml import FIRE
from recs_core.spark.session import sql_options
from tests.support.frames import frame

COLUMNS = {"userCol": "userId", "itemCol": "movieId", "ratingCol": "stars"}


@pytest.fixture(scope="module")
def ratings(spark):
    pairs = pd.MultiIndex.from_product([range(60), range(24)], names=["userId", "movieId"]).to_frame(
        index=False
    )
    pairs = pairs.astype(np.int32).sample(frac=0.6, random_state=0, ignore_index=True)
    return frame(spark, pairs.assign(stars=np.where(pairs.userId % 2 == pairs.movieId % 2, 5.0, 1.0)))


def outputs_of(model, ratings):
    return [
        model.transform(ratings),
        model.recommendForAllUsers(3),
        model.recommendForAllItems(4),
        model.recommendForUserSubset(ratings.where("userId < 2"), 2),
        model.recommendForItemSubset(ratings.where("movieId < 3"), 2),
        model.userFactors,
        model.itemFactors,
    ]


def shape_of(table):
    lengths = {len(row[-1]) for row in table.collect()} if "array" in table.dtypes[-1][1] else None
    return table.dtypes, table.count(), lengths


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [FIRE, DFM])
def test_every_output_has_the_shape_of_als_also_after_a_save(ratings, tmp_path, estimator):
    params = COLUMNS | {"rank": 8, "maxIter": 2, "regParam": 0.01, "coldStartStrategy": "drop"}
    expected = list(map(shape_of, outputs_of(ALS(**params).fit(ratings), ratings)))
    model = estimator(**params).fit(ratings)
    assert list(map(shape_of, outputs_of(model, ratings))) == expected
    for _ in range(2):
        model.write().overwrite().save(str(tmp_path / "model"))
    loaded = type(model).load(str(tmp_path / "model"))
    assert (loaded.rank, loaded.getUserCol()) == (8, "userId")
    assert sorted(loaded.recommendForAllUsers(3).collect()) == sorted(model.recommendForAllUsers(3).collect())


@pytest.mark.slow
def test_a_pipeline_is_cross_validated_and_saved_and_predicts_ratings(ratings, tmp_path):
    rmse = RegressionEvaluator(metricName="rmse", labelCol="stars")
    dfm = DFM(rank=8, maxIter=1).setUserCol("userId").setItemCol("movieId").setRatingCol("stars")
    pipeline = Pipeline(stages=[SQLTransformer(statement="SELECT * FROM __THIS__"), dfm])
    grid = ParamGridBuilder().addGrid(dfm.implicitPrefs, [True, False]).build()
    validated = CrossValidator(estimator=pipeline, estimatorParamMaps=grid, evaluator=rmse, numFolds=2).fit(
        ratings
    )
    assert validated.avgMetrics[1] < 1.8 < validated.avgMetrics[0]  # The mean rating is off by 2.
    validated.bestModel.save(str(tmp_path / "best"))
    assert rmse.evaluate(PipelineModel.load(str(tmp_path / "best")).transform(ratings)) < 1


@pytest.mark.parametrize("estimator", [FIRE, DFM])
def test_it_has_each_parameter_and_call_of_als_and_saves_them(spark, tmp_path, estimator):
    assert not {name for name in dir(ALS) if not name.startswith("_")} - set(dir(estimator()))
    estimator(rank=16, settings={"output": {"variety": 0.2}}).save(str(tmp_path / "saved"))
    loaded = estimator.load(str(tmp_path / "saved"))
    assert (loaded.getRank(), loaded.getSettings(), loaded.isSet("maxIter")) == (
        16,
        {"output": {"variety": 0.2}},
        False,
    )
    with pytest.raises(TypeError, match="Did you mean 'rank'"):
        estimator(rnak=3)


@pytest.mark.slow
def test_ids_that_became_floats_or_decimals_get_the_predictions_of_their_text(ratings):
    as_text = ratings.selectExpr("string(userId) AS userId", "movieId", "stars")
    model = FIRE(**COLUMNS, rank=2).fit(as_text)

    def predictions(user_type):
        pairs = ratings.selectExpr(f"CAST(userId AS {user_type}) AS userId", "movieId")
        return {(int(row.userId), row.movieId): row.prediction for row in model.transform(pairs).collect()}

    expected = predictions("string")
    assert np.isfinite(list(expected.values())).all()
    assert predictions("double") == predictions("decimal(38, 9)") == expected


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [FIRE, DFM])
def test_a_stream_and_ids_that_change_at_each_read_get_the_predictions_of_a_table(
    spark, ratings, tmp_path, estimator
):
    fitting = estimator(**COLUMNS, rank=8, maxIter=1)
    model = fitting.fit(ratings)
    pairs = [(user, item) for user in (0, 1, 59, 777, None) for item in (0, 5, 888)]
    table = spark.createDataFrame(pairs, "userId int, movieId int")
    expected = {row[:2]: row.p for row in model.transform(table, {fitting.predictionCol: "p"}).collect()}
    assert [pair for pair in pairs if np.isnan(expected[pair])] == pairs[-3:]

    table.write.parquet(str(tmp_path / "pairs"))
    stream = model.transform(spark.readStream.schema(table.schema).parquet(str(tmp_path / "pairs")))
    writer = stream.writeStream.format("memory").queryName("scored").trigger(availableNow=True)
    writer.start().awaitTermination()
    streamed = {row[:2]: row.prediction for row in spark.table("scored").collect()}
    assert streamed == pytest.approx(expected, rel=1e-5, nan_ok=True)

    any_user = F.udf(lambda: random.SystemRandom().randrange(10**9), "int").asNondeterministic()
    strangers = model.transform(spark.range(20).select(any_user().alias("userId"), F.lit(5).alias("movieId")))
    assert [row.prediction for row in strangers.collect()] == pytest.approx([expected[777, 5]] * 20)


@pytest.mark.slow
def test_a_parallel_cross_validation_leaves_the_session_and_earlier_models_as_they_were(spark, ratings):
    fire = FIRE(**COLUMNS, rank=2)
    fire.fit(ratings).recommendForAllUsers(3).createOrReplaceTempView("earlier")
    grid = ParamGridBuilder().addGrid(fire.rank, [2, 3, 4]).build()
    rmse = RegressionEvaluator(labelCol="stars")
    validator = CrossValidator(
        estimator=fire, estimatorParamMaps=grid, evaluator=rmse, numFolds=2, parallelism=3
    )
    with sql_options(spark, {"spark.sql.session.timeZone": "Asia/Tokyo", "spark.sql.ansi.enabled": "false"}):
        options = spark.sql("SET").collect()
        assert np.isfinite(validator.fit(ratings).avgMetrics).all()
        assert spark.sql("SET").collect() == options
    assert spark.table("earlier").count() == 60
