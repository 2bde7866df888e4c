"""Each use of the JVM or of a private name, so that a release of Spark that moves one fails here."""

from pathlib import Path

import pyarrow as pa
import pytest
from pyspark import SparkFiles, StorageLevel
from pyspark.sql import functions as F

from recs_core.spark import gateway


def partitions(frame):
    rows = frame.select(F.spark_partition_id(), "id").collect()
    return [[value for number, value in rows if number == partition] for partition in range(3)]


def test_the_jvm_and_the_sessions_hadoop_options_are_reached(spark):
    spark.conf.set("fs.test.option", "set")
    assert gateway.hadoop_configuration(spark).get("fs.test.option") == "set"
    assert list(gateway.java_array(spark, gateway.jvm(spark).String, "a")) == ["a"]
    assert gateway.submitted_conf() is not None
    assert gateway.jvm_versions()[0] == spark.version


def test_an_errors_trace_holds_the_jvms_causes(spark, tmp_path):
    (tmp_path / "a.parquet").write_text("not Parquet at all")
    with pytest.raises(gateway.SPARK_ERRORS) as raised:
        spark.read.schema("id long").parquet(str(tmp_path)).collect()
    assert "is not a Parquet file" in gateway.error_trace(raised.value)


def test_a_cached_frame_is_computed_once_until_it_is_uncached(spark):
    def held():
        return [x.name() for x in spark.sparkContext._jsc.getPersistentRDDs().values()].count("ids")

    drawn = spark.range(1).select(F.expr("reflect('java.lang.System', 'nanoTime')"))
    cached, uncache = gateway.cache(drawn, "ids", StorageLevel.DISK_ONLY)
    first = cached.collect()
    assert (cached.collect(), held()) == (first, 1)
    uncache()
    assert held() == 0


def test_frames_are_zipped_by_partition_without_a_shuffle(spark):
    frames = [spark.range(0, 3, 1, 3), spark.range(0).where("false"), spark.range(10, 16, 1, 3)]
    zipped = gateway.zip_partitions([frame.select("id") for frame in frames])
    spark.sparkContext.setJobGroup("zip", "")

    assert partitions(zipped) == [[0, 10, 11], [1, 12, 13], [2, 14, 15]]

    # A shuffle of any row would need tasks beyond the one for each zipped partition.
    spark.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
    tracker = spark.sparkContext.statusTracker()
    [job] = tracker.getJobIdsForGroup("zip")
    stages = [tracker.getStageInfo(stage) for stage in tracker.getJobInfo(job).stageIds]
    assert sum(stage.numTasks for stage in stages if stage) == 3


def test_frames_without_partitions_are_zipped_into_no_rows(spark):
    assert gateway.zip_partitions([spark.range(0).where("false")] * 2).collect() == []


def test_a_zip_reads_a_cached_frame_past_its_plan(spark):
    def lineage_length(frame):
        return len(gateway.zip_partitions([frame])._jdf.rdd().toDebugString().splitlines())

    ids = spark.range(0, 3, 1, 3).select("id")
    cached, uncache = gateway.cache(ids, "zipped ids", StorageLevel.DISK_ONLY)
    assert lineage_length(cached) == lineage_length(ids)
    assert partitions(gateway.zip_partitions([cached, cached])) == [[0, 0], [1, 1], [2, 2]]
    uncache()


def test_a_withdrawn_file_is_no_longer_sent_to_executors(spark):
    Path(path := SparkFiles.get("withdrawn-1")).write_text("x")
    spark.sparkContext.addFile(path)
    assert len(gateway.withdraw_files(spark, "withdrawn-")) == 1
    Path(path).unlink()
    assert not [url for url in spark.sparkContext.listFiles if "withdrawn" in url]
    assert spark.range(3).count() == 3


def test_a_binary_column_arrives_unchanged(spark):
    values = [bytes(range(256)), b"", b"\x80\x05"]
    assert list(gateway.each_binary(spark.createDataFrame([(x,) for x in values], "x binary"))) == values


@pytest.mark.parametrize("count", [0, 2])
def test_a_frame_arrives_as_arrow_even_if_empty(spark, count):
    assert gateway.to_arrow(spark.range(count))["id"].combine_chunks() == pa.array(range(count), pa.int64())
    assert gateway.spark_schema(gateway.arrow_schema(spark.range(1).schema)) == spark.range(1).schema
