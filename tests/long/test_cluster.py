"""Both jobs on a standalone cluster, with the archive of `make dist`: make test-cluster"""

import os
import signal
import subprocess
import sysconfig
import time
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.standalone import DIST, standalone
from recs_core import open_latest
from tests.support.frames import rows
from tests.support.logs import saved, two_tastes

RUNS_ON = {"fire": "co-occurrence graph", "dfm": "choose settings"}  # Work with pinned blocks follows these.


@pytest.fixture(scope="module")
def unshared(tmp_path_factory):
    return tmp_path_factory.mktemp("unshared")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, unshared):
    """Its workers have no Python of their own, and see neither the unpacked archive nor `unshared`."""
    hidden = [Path(sysconfig.get_path("stdlib")), DIST, unshared]
    with standalone(tmp_path_factory.mktemp("cluster"), hidden=hidden) as running:
        yield running


@pytest.mark.parametrize("setting", ["output.path={}/out", "history.path={}/history"])
def test_nothing_is_committed_where_the_executors_have_a_disk_of_their_own(
    cluster, tmp_path, unshared, setting
):
    events = saved(two_tastes(), tmp_path / "log.parquet")["path"]
    flags = ["--set", f"events.path={events}", "events.time=time", setting.format(unshared)]
    job = subprocess.run(cluster.submit("fire", *flags), cwd=tmp_path, capture_output=True, text=True)
    assert (job.returncode, "can be read back" in job.stdout) == (2, True), job.stdout
    assert not list(unshared.rglob("*.json"))


@pytest.mark.parametrize("model", RUNS_ON)
def test_a_cluster_that_loses_an_executor_gives_the_tables_of_local_mode(spark, cluster, tmp_path, model):
    def flags(name):
        return ["--set", f"output.path={tmp_path}/{name}", f"history.path={tmp_path}/{name}/history"]

    import_module(f"{model}_spark.job").main(flags("local"))
    command, said = cluster.submit(model, *flags("cluster")), []
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as job:
        for line in job.stdout:
            said.append(line)
            if line.startswith(RUNS_ON[model]):
                time.sleep(0.3)
                executor = subprocess.check_output(["pgrep", "-P", str(cluster.workers[0].pid)])
                os.kill(int(executor.split()[-1]), signal.SIGKILL)
    assert job.returncode == 0, "".join(said)
    assert any(line.startswith(RUNS_ON[model]) for line in said)

    local, remote = (open_latest(spark, tmp_path / name / model) for name in ("local", "cluster"))
    for table in ("recommendations", "similar_items", "fallback"):
        pd.testing.assert_frame_equal(rows(remote.table(table)), rows(local.table(table)))
