"""The Spark that a job starts for itself, which the other tests' session hides."""

import json
import os
import subprocess
import sys

import pytest

PROGRAM = """
import json
from recs_core.spark import session
spark = session.start_spark("test")
log4j = spark._jvm.org.apache.logging.log4j.LogManager
levels = {name: log4j.getLogger(name).getLevel().name() for name in ("", session._FATAL_ERROR_LOGGER)}
print(json.dumps([dict(spark.sparkContext.getConf().getAll()), list(levels.values())]))
"""


@pytest.mark.slow
def test_a_job_has_its_own_options_unless_spark_submit_gives_others():
    given = {"PYSPARK_SUBMIT_ARGS": "--conf spark.sql.execution.arrow.maxRecordsPerBatch=7 pyspark-shell"}
    said = subprocess.check_output([sys.executable, "-c", PROGRAM], env=os.environ | given, text=True)
    conf, levels = json.loads(said.splitlines()[-1])
    assert conf["spark.sql.execution.arrow.maxRecordsPerBatch"] == "7"
    assert conf["spark.sql.execution.arrow.maxBytesPerBatch"] == "2097152"
    assert conf["spark.ui.enabled"] == conf["spark.sql.artifact.isolation.enabled"] == "false"
    assert levels == ["OFF", "ERROR"]
