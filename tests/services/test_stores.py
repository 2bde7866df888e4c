"""Input, history and output on a real HDFS and a real S3: make test-services"""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

from recs_core.spark.arrow_files import ArrowFiles
from recs_core.storage.location import Location
from tests.support import servers

PROGRAM = Path(__file__).with_name("on_a_store.py")


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    with servers.s3(tmp_path_factory.mktemp("s3")) as running:
        yield running


def test_hdfs(tmp_path):
    with servers.hdfs(tmp_path) as uri:
        subprocess.run(["spark-submit", PROGRAM, f"{uri}/shop"], cwd=tmp_path, check=True, timeout=300)


def test_s3(endpoint, tmp_path):
    """On Spark 3.5, whose Hadoop fits the connector that can be installed."""
    options = {
        "endpoint": endpoint,
        "endpoint.region": "us-east-1",
        "path.style.access": "true",
        "access.key": "test",
        "secret.key": servers.PASSWORD,
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
    }
    home, jars = servers.BUILD / "spark-3.5/pyspark", servers.BUILD / "s3a/sagemaker_pyspark/jars"
    class_path = ":".join(map(str, [*jars.glob("hadoop-aws-*"), *jars.glob("aws-java-sdk-bundle-*")]))
    command = [home / "bin/spark-submit", "--driver-class-path", class_path]
    command += [f"--conf=spark.hadoop.fs.s3a.{key}={value}" for key, value in options.items()]
    environment = {
        "SPARK_HOME": str(home),
        "PYSPARK_PYTHON": sys.executable,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    subprocess.run(
        [*command, PROGRAM, "s3a://shop/jvm"],
        cwd=tmp_path,
        env=os.environ | environment,
        check=True,
        timeout=300,
    )


def test_s3_from_a_client_without_a_jvm(endpoint, monkeypatch):
    given = {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": servers.PASSWORD}
    for name, value in (given | {"REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    folder = Location(None, *ArrowFiles.of("s3a://shop/arrow/out"))
    (folder / "latest.json").replace_json({"run": 1})
    (folder / "runs/a/t").write_table(table := pa.table({"a": [1]}))
    assert ((folder / "latest.json").read_json(), (folder / "runs/a/t").read_table()) == ({"run": 1}, table)
    assert [file.uri for file in (folder / "r*/?/t").data_files()] == [
        f"{folder}/runs/a/t/part-00000.parquet"
    ]
    (folder / "runs").delete()
    assert list(folder.modification_times()) == ["latest.json"]
