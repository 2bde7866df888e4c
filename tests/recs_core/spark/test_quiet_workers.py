import subprocess
import sys

import pytest

PROGRAM = """
import pyarrow as pa
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import Blocks
from recs_core.spark.session import start_spark

blocks = Blocks.from_values(Backend(start_spark("show")), [0, 1])
blocks.to_rows(lambda _: (pa.record_batch({"n": range(n, n + 9)}) for n in range(10**6)), "n long").show(3)
__import__("time").sleep(3)
"""


@pytest.mark.slow
def test_showing_the_first_rows_prints_no_stack_trace():
    said = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
    assert "only showing top 3 rows" in said.stdout
    assert "Traceback" not in said.stderr
