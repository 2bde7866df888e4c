"""Versions that fail together, late and obscurely, and so are refused at the start."""

import pyspark
from pyspark.sql.pandas.utils import require_minimum_pandas_version, require_minimum_pyarrow_version

from recs_core.errors import InputError, first_line


def require_a_working_jvm(spark: str, java: str) -> None:
    if _line(spark) != _line(pyspark.__version__):
        line = ".".join(map(str, _line(spark)))
        raise InputError(
            f"Python has pyspark {pyspark.__version__}, and SPARK_HOME has Spark {spark}. Start the job with "
            f"that Spark's own spark-submit, or unset SPARK_HOME, or run: pip install 'pyspark=={line}.*'"
        )
    if _line(spark) < (4, 0) and _line(java) >= (21,):
        raise InputError(
            f"Spark {spark} cannot use Arrow under Java {java}. Point JAVA_HOME to Java 8, 11 or 17, or use "
            "Spark 4."
        )


def require_a_working_server(spark: str) -> None:
    if min(_line(spark), _line(pyspark.__version__)) < (4, 0):
        raise InputError(
            f"Spark Connect needs Spark 4 on both sides, for its checkpoints. The server has {spark} "
            f"and the client {pyspark.__version__}. With Spark 3.5, use spark-submit."
        )


def require_python_packages() -> None:
    try:
        require_minimum_pyarrow_version()
        require_minimum_pandas_version()
    except ImportError as error:
        remedy = "Run: pip install setuptools" if "distutils" in str(error) else "Upgrade that package."
        raise InputError(
            f"pyspark {pyspark.__version__} cannot run here: {first_line(error)} {remedy}"
        ) from None


def _line(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2])
