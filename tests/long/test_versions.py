"""Real pairs of Spark, Java and Python, each of which works or is refused: make test-versions"""

import os
import subprocess
import sys
from pathlib import Path

import pyspark
import pytest

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"
SPARK_3, SPARK_4 = BUILD / "spark-3.5/pyspark", Path(pyspark.__file__).parent
LARGE_MESSAGES = """
import numpy as np
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import Blocks
from recs_core.spark.session import start_spark
senders = Blocks.from_values(Backend(start_spark("large")), list(range(30)))
inbox = senders.shuffle(1, lambda seed: [(0, np.random.default_rng(seed).bytes(25_000_000))])
print(inbox.map(lambda messages: sum(map(len, messages))).collect())
"""


def ran(folder, home, *command, java=None, python=sys.executable):
    environment = {"SPARK_HOME": str(home), "PYSPARK_PYTHON": str(python)}
    environment |= {"JAVA_HOME": str(BUILD / f"java-{java}")} if java else {}
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, text=True, capture_output=True, timeout=900
    )
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("home", "java", "python", "model", "message"),
    [
        (SPARK_3, 8, ROOT / "dist/environment/bin/python", "fire", "Published"),
        (SPARK_3, None, sys.executable, "dfm", "Published"),
        (BUILD / "spark-4.0/pyspark", None, sys.executable, "fire", "Published"),
        (BUILD / "spark-4.0/pyspark", 21, sys.executable, "dfm", "Published"),
        (SPARK_4, 21, sys.executable, "fire", "Published"),
        (SPARK_3, 21, sys.executable, "fire", "cannot use Arrow under Java 21"),
    ],
    ids=[
        "3.5, Java 8, Python 3.12",
        "3.5, Java 17",
        "4.0, Java 17",
        "4.0, Java 21",
        "4, Java 21",
        "3.5, Java 21",
    ],
)
def test_a_job_under_spark_submit(tmp_path, home, java, python, model, message):
    command = [home / "bin/spark-submit", ROOT / f"jobs/{model}_period.py", "--set", "history.path=history"]
    status, said = ran(tmp_path, home, *command, java=java, python=python)
    assert (status, message in said) == (2 * (message != "Published"), True), said


@pytest.mark.parametrize(
    ("home", "java", "message"), [(SPARK_3, None, "SPARK_HOME has Spark 3.5"), (SPARK_4, 8, "needs Java 17")]
)
def test_a_job_under_python_names_what_does_not_fit(tmp_path, home, java, message):
    status, said = ran(tmp_path, home, sys.executable, ROOT / "jobs/fire_period.py", java=java)
    assert (status, message in said) == (2, True), said


def test_spark_3_sends_750_mb_to_one_task_in_the_default_heap(tmp_path):
    (tmp_path / "large.py").write_text(LARGE_MESSAGES)
    status, said = ran(tmp_path, SPARK_3, SPARK_3 / "bin/spark-submit", "large.py")
    assert (status, "[750000000]" in said) == (0, True), said
