"""A real Spark Connect server, and a client that finds no Java: make test-services"""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

from recs_core import open_latest
from tests.support import servers
from tests.support.frames import rows

ROOT = Path(__file__).parents[2]
# What every model promises, the rules, the blocks, reading, the stores and backtests.
CONTRACTS = [
    "tests/test_contract.py",
    "tests/test_rules.py",
    "tests/test_shop_jobs.py",
    "tests/test_format_1.py",
    "tests/recs_core/spark/test_blocks.py",
    "tests/recs_core/inputs/test_sources.py",
    "tests/recs_core/inputs/test_remedies.py",
    "tests/recs_eval/test_backtest.py",
]
LARGE_RESULT = """
import numpy as np
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import Blocks
from recs_core.spark.session import start_spark
seeds = Blocks.from_values(Backend(start_spark("large")), list(range(15)))
def random_bytes(seed):
    return np.random.default_rng(seed).bytes(20_000_000)
assert seeds.map(random_bytes).collect(size=300e6) == list(map(random_bytes, range(15)))
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with servers.spark_connect(tmp_path_factory.mktemp("connect")) as address:
        yield os.environ | {"SPARK_REMOTE": address, "PATH": "", "JAVA_HOME": os.devnull}


def test_the_contracts_hold(client):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "not slow and not classic"]
    subprocess.run([*command, *CONTRACTS], cwd=ROOT, env=client, check=True)


@pytest.mark.parametrize("model", ["fire", "dfm"])
def test_a_job_gives_the_tables_of_classic_spark(spark, client, tmp_path, model):
    def flags(name):
        return ["--set", f"output.path={tmp_path}/{name}", f"history.path={tmp_path}/{name}/history"]

    import_module(f"{model}_spark.job").main(flags("classic"))
    subprocess.run(
        [sys.executable, ROOT / f"jobs/{model}_period.py", *flags("connect")], env=client, check=True
    )
    classic, connect = (open_latest(spark, tmp_path / name / model) for name in ("classic", "connect"))
    for table in ("recommendations", "similar_items", "fallback"):
        pd.testing.assert_frame_equal(rows(connect.table(table)), rows(classic.table(table)))


def test_blocks_above_the_servers_limit_for_a_result_are_collected(client):
    subprocess.run([sys.executable, "-c", LARGE_RESULT], cwd=ROOT, env=client, check=True)
