"""Versions that fail together, late and obscurely, and so are refused at the start."""

import pyspark
from pyspark.sql.pandas.utils import require_minimum_pandas_version, require_minimum_pyarrow_version

from recs_core.errors import InputError, first_line


def require_a_working_jvm(spark_version: str, java_version: str) -> None:
    """Refuse a JVM whose Spark differs from Python's pyspark, or whose Java is too new for that Spark."""
    spark_release = _major_and_minor(spark_version)
    if spark_release != _major_and_minor(pyspark.__version__):
        major, minor = spark_release
        raise InputError(
            f"Python has pyspark {pyspark.__version__}, and SPARK_HOME has Spark {spark_version}. "
            "Start the job with that Spark's own spark-submit, or unset SPARK_HOME, or run: "
            f"pip install 'pyspark=={major}.{minor}.*'"
        )
    if spark_release < (4, 0) and _major_and_minor(java_version) >= (21,):
        raise InputError(
            f"Spark {spark_version} cannot use Arrow under Java {java_version}. "
            "Point JAVA_HOME to Java 8, 11 or 17, or use Spark 4."
        )


def require_a_working_server(server_version: str) -> None:
    """Refuse Spark Connect unless both the server and the client have Spark 4."""
    older_release = min(_major_and_minor(server_version), _major_and_minor(pyspark.__version__))
    if older_release < (4, 0):
        raise InputError(
            "Spark Connect needs Spark 4 on both sides, for its checkpoints. "
            f"The server has {server_version} and the client {pyspark.__version__}. "
            "With Spark 3.5, use spark-submit."
        )


def require_python_packages() -> None:
    """Refuse a pyarrow or a pandas that pyspark would refuse later, in a task."""
    try:
        require_minimum_pyarrow_version()
        require_minimum_pandas_version()
    except ImportError as error:
        # pyspark 3.5 imports distutils, which Python 3.12 has only through setuptools.
        remedy = "Run: pip install setuptools" if "distutils" in str(error) else "Upgrade that package."
        raise InputError(
            f"pyspark {pyspark.__version__} cannot run here: {first_line(error)} {remedy}"
        ) from None


def _major_and_minor(version: str) -> tuple[int, ...]:
    """Return up to two leading numbers of a version: (3, 5) for "3.5.6", and (21,) for "21"."""
    return tuple(int(part) for part in version.split(".")[:2])
