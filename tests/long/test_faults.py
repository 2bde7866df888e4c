"""Real jobs under real faults, while another process polls their pointers: make test-faults"""

import json
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

from tests.support import stores
from tests.support.logs import saved, two_tastes

ROOT = Path(__file__).parents[2]
MODELS = ("fire", "dfm")
# A kill follows at once when a new file of this pattern appears.
TRIGGERS = [
    "history/.leases/*.uses.*",
    "history/batches/*/events",
    "history/batches/*/events/_SUCCESS",
    "history/batches/*/manifest.json",
    "out/fire/runs/*/recommendations",
    "out/fire/runs/*/changed",
    "out/fire/runs/*/fallback",
    "out/fire/runs/*/model/user_counts",
    "out/fire/runs/*/rejected",
    "out/fire/runs/*/manifest.json",
]


@dataclass
class Shop:
    folder: Path
    users: int = 0
    updates: list[dict] = field(default_factory=list)  # Of each run that followed a fault.

    def write_input_batch(self):
        """After the first, an input batch holds only a new user, so the others must come from the history."""
        log = two_tastes()
        if self.users > 0:
            log = log.tail(5).assign(user=self.users)
        saved(log, self.folder / "log.parquet")
        self.users += log.user.nunique()

    @property
    def flags(self):
        paths = {"events": "log.parquet", "output": "out", "history": "history"}
        sets = [f"{section}.path={self.folder / name}" for section, name in paths.items()]
        carrying = ["update.min_users=0", "update.max_loss=1"]
        return ["--set", *sets, *carrying, "events.time=time", "dfm.bits=8", "dfm.rounds=1"]

    def start(self, model, *prefix):
        command = [*prefix, "spark-submit", ROOT / f"jobs/{model}_period.py", *self.flags]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, start_new_session=True, **output)

    def recover(self, model="fire"):
        home = self.folder / "out" / model
        import_module(f"{model}_spark.job").main(self.flags)
        run = home / stores.whole_run(home)
        lists = pd.read_parquet(run / "recommendations")
        assert (lists.user.nunique(), (lists["rank"] == 1).sum()) == (self.users, self.users)
        assert stores.leftovers(home, self.folder / "history") == []
        self.updates.append(json.loads((run / "manifest.json").read_text())["update"])


@pytest.fixture(scope="module")
def polled(spark, tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("shop"))
    shop.write_input_batch()
    for model in MODELS:
        shop.recover(model)
    homes = [shop.folder / "out" / model for model in MODELS]
    with subprocess.Popen([sys.executable, stores.__file__, *homes], stdin=subprocess.PIPE) as reader:
        yield shop, reader
    later_runs = shop.updates[len(MODELS) :]
    assert sum(update["lists_carried"] > 0 for update in later_runs) >= len(later_runs) / 2


@pytest.fixture
def shop(polled):
    shop, reader = polled
    shop.write_input_batch()
    yield shop
    assert reader.poll() is None, "the reader saw a run that was not whole"


@pytest.fixture(scope="module")
def steps(polled):
    """The first words of the line that each step of a run prints."""
    shop, _reader = polled
    shop.write_input_batch()
    said = shop.start("fire").communicate()[0]
    assert "Published" in said
    return re.findall(r"^(\w[\w -]*?)  +[\d.]+ s", said, re.MULTILINE)


def kill(job):
    os.killpg(job.pid, signal.SIGKILL)
    job.communicate()
    assert job.returncode == -signal.SIGKILL, "the job had ended already"


@pytest.mark.parametrize("point", range(12))
def test_a_kill_after_a_share_of_the_steps(steps, shop, point):
    step = steps[point * len(steps) // 12]
    job = shop.start("fire")
    assert any(line.startswith(step) for line in job.stdout)
    time.sleep(0.1 * (point % 3))
    kill(job)
    shop.recover()


@pytest.mark.parametrize("trigger", TRIGGERS)
def test_a_kill_in_the_append_or_the_publish(shop, trigger):
    before = set(shop.folder.glob(trigger))
    job = shop.start("fire")
    while job.poll() is None and not set(shop.folder.glob(trigger)) - before:
        time.sleep(0.002)
    kill(job)
    shop.recover()


@pytest.mark.parametrize("models", [("fire", "fire"), MODELS], ids="+".join)
def test_two_jobs_at_once(shop, models):
    for job in [shop.start(model) for model in models]:
        assert "Published" in job.communicate()[0]
        assert job.returncode == 0
    shop.recover(models[1])


def test_an_output_that_cannot_be_written(shop):
    folders = [path for path in (shop.folder / "out").rglob("*") if path.is_dir()]
    for folder in folders:
        folder.chmod(0o555)
    # Root can write anywhere unless it gives that up.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    job = shop.start("fire", *prefix)
    message = job.communicate()[0]
    for folder in folders:
        folder.chmod(0o755)
    assert (job.returncode, "Cannot write to output.path" in message) == (2, True)
    shop.recover()
