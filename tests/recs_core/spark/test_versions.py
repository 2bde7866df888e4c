import pyspark
import pytest

from recs_core import InputError
from recs_core.spark import versions


@pytest.mark.parametrize(
    ("python", "spark", "java", "message"),
    [("4.0.1", "3.5.6", "17", "SPARK_HOME has Spark 3.5.6"), ("3.5.1", "3.5.6", "21", "under Java 21")],
)
def test_a_pair_that_cannot_work_is_named(monkeypatch, python, spark, java, message):
    monkeypatch.setattr(pyspark, "__version__", python)
    with pytest.raises(InputError, match=message):
        versions.require_a_working_jvm(spark, java)
    versions.require_a_working_jvm(python, "1.8" if python < "4" else "21")


def test_a_server_without_checkpoints_and_an_old_pyarrow_are_named(monkeypatch):
    with pytest.raises(InputError, match=r"The server has 3\.5\.6"):
        versions.require_a_working_server("3.5.6")
    monkeypatch.setattr("pyarrow.__version__", "1.0.0")
    with pytest.raises(InputError, match="PyArrow"):
        versions.require_python_packages()
