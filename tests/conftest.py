import os
import re
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import settings
from pyspark import cloudpickle
from pyspark.sql import SparkSession

import recs_models

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# The model of docs/architecture.md joins the others, as if it had been saved where the page says.
_EXAMPLE = tempfile.TemporaryDirectory()
[_code] = re.findall(
    r"(?s)```python\n(.*?)```", (Path(__file__).parents[1] / "docs/architecture.md").read_text()
)
Path(_EXAMPLE.name, "affinity.py").write_text(_code)
recs_models.__path__.append(_EXAMPLE.name)
cloudpickle.register_pickle_by_value(import_module("recs_models.affinity"))


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    os.environ["PYSPARK_PYTHON"] = sys.executable
    options = {
        "spark.log.level": "OFF",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        # The tables are tiny, so planning and compiling are nearly all of the time.
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.artifact.isolation.enabled": "false",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        # Saves 50 ms a job. The jobs do without, since idle workers then end with a traceback.
        "spark.python.unix.domain.socket.enabled": "true",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m",
    }
    builder = SparkSession.builder  # With SPARK_REMOTE, the same tests run through Spark Connect.
    session = (
        builder if "SPARK_REMOTE" in os.environ else builder.master("local[2]").config(map=options)
    ).getOrCreate()
    yield session
    session.stop()


@pytest.fixture
def backend(spark):
    with import_module("recs_core.engine").Backend(spark) as opened:
        yield opened


@pytest.fixture
def blocks(spark):
    """Sets how many blocks the users are packed into."""
    key = "spark.sql.leafNodeDefaultParallelism"
    yield lambda count: spark.conf.set(key, str(count))
    spark.conf.unset(key)
