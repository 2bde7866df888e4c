import os
import sys

import pytest
from hypothesis import settings
from pyspark.sql import SparkSession

from recs_core.spark.backend import Backend

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

NEED_NO_KERNELS = tuple(
    f"tests/recs_core/{name}/" for name in ("inputs", "history", "runs", "sinks", "spark", "storage")
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Give all tests on Spark to one of `make test`'s two processes.

    The other process compiles the kernels as it tests them, so the tests on Spark that need none go first.
    """
    items.sort(key=lambda item: not item.nodeid.startswith(NEED_NO_KERNELS))
    for item in items:
        if "spark" in item.fixturenames or item.nodeid.startswith("tests/recs_core/spark/"):
            item.add_marker(pytest.mark.xdist_group("spark"))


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
        "spark.sql.icu.caseMappings.enabled": "false",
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
    with Backend(spark) as opened:
        yield opened


@pytest.fixture
def blocks(spark):
    """Sets how many blocks the users are packed into."""
    key = "spark.sql.leafNodeDefaultParallelism"
    yield lambda count: spark.conf.set(key, str(count))
    spark.conf.unset(key)
