"""A Spark standalone cluster on loopback, whose workers have nothing of ours but what a job ships."""

import os
import shlex
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyspark

SPARK_HOME = Path(pyspark.__file__).parent
DIST = Path(__file__).parents[1] / "dist"
_BARE = {"PATH": os.defpath, "SPARK_HOME": str(SPARK_HOME), "SPARK_LOCAL_IP": "127.0.0.1"}
# OpenBLAS's settings choose its routines, which round differently.
_BARE |= {name: x for name, x in os.environ.items() if name.startswith(("HOME", "JAVA_HOME", "OPENBLAS_"))}


@dataclass(frozen=True)
class Cluster:
    url: str
    workers: list[subprocess.Popen]

    def submit(self, model: str, *flags: str, cores: int = 2) -> list[str]:
        """The command of docs/deployment.md."""
        options = {
            "spark.pyspark.driver.python": DIST / "environment/bin/python",
            "spark.pyspark.python": "./environment/bin/python",
            "spark.cores.max": cores,
        }
        return [
            *("env", "-i", *(f"{name}={value}" for name, value in _BARE.items())),
            *(f"{SPARK_HOME}/bin/spark-submit", "--master", self.url),
            *("--archives", f"{DIST}/fire-spark.tar.gz#environment"),
            *(part for key, value in options.items() for part in ("--conf", f"{key}={value}")),
            *(f"{DIST}/jobs/{model}_period.py", *flags),
        ]


@contextmanager
def standalone(folder: Path, confined: bool = False, hidden: Sequence[Path] = ()) -> Iterator[Cluster]:
    """A master, and two workers of one core each.

    To Spark a core is a slot for a task, whose JVM and Python run on any processor. A `confined` worker has
    one processor for all of that, like a machine of its own. In place of the `hidden` folders, a worker has
    empty ones of its own. Both need Linux.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"spark://127.0.0.1:{port}"
    with ExitStack() as running:

        def start(name: str, role: str, ready: str, *flags: str, core: int | None = None) -> subprocess.Popen:
            (home := folder / name).mkdir()
            command = ["taskset", "--cpu-list", str(core)] if confined and core is not None else []
            if hidden and role == "Worker":
                mounts = "".join(f"mount -t tmpfs none {shlex.quote(str(x))} && " for x in hidden)
                command += ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mounts}exec "$@"', "sh"]
            command += [f"{SPARK_HOME}/bin/spark-class", f"org.apache.spark.deploy.{role.lower()}.{role}"]
            command += ["--host", "127.0.0.1", "--webui-port", "0", *flags]
            with (home / "log").open("w") as log:
                environment = _BARE | {"SPARK_LOCAL_DIRS": str(home)}
                process = subprocess.Popen(command, cwd=home, env=environment, stdout=log, stderr=log)
            running.callback(process.wait)
            running.callback(process.terminate)
            while ready not in (said := (home / "log").read_text()):
                if process.poll() is not None:
                    raise RuntimeError(f"The {name} stopped:\n{said}")
                time.sleep(0.2)
            return process

        start("master", "Master", "ALIVE", "--port", str(port))
        size = ("--cores", "1", "--memory", "1g", "--work-dir", "work")
        ready = "registered with master"
        yield Cluster(url, [start(f"worker{n}", "Worker", ready, *size, url, core=n) for n in (0, 1)])
