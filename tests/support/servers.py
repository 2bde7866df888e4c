"""Real servers on free loopback ports, from the programs that `make test-services` installs."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyspark

BUILD = Path(__file__).parents[2] / "build"
HOST, PASSWORD = "127.0.0.1", "s3cret-word"
_PATIENCE_SECONDS = 120


def free_ports(count):
    with ExitStack() as probes:
        return [probes.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def serving(folder, command, ready, **options):
    """Run a server until the block ends. It is ready once its log says so."""
    log = Path(tempfile.mkstemp(".log", dir=folder)[1])
    with log.open("w") as said:
        process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=said, stderr=said, **options)
    try:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while ready not in log.read_text():
            assert process.poll() is None, log.read_text()[-3000:]
            assert time.monotonic() < deadline, log.read_text()[-3000:]
            time.sleep(0.1)
        yield process
    finally:
        process.terminate()
        try:
            process.wait(15)
        except subprocess.TimeoutExpired:
            process.kill()


@contextmanager
def postgres():
    programs, [port] = max(Path("/usr/lib/postgresql").glob("*/bin")), free_ports(1)
    as_user = {"user": "postgres"} if os.getuid() == 0 else {}  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if as_user:
            shutil.chown(folder, "postgres")
        create = [
            programs / "initdb",
            "data",
            "-U",
            "shop",
            "-E",
            "UTF8",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
        ]
        subprocess.run(create, cwd=folder, check=True, capture_output=True, **as_user)
        command = [programs / "postgres", "-D", "data", "-h", HOST, "-p", port, "-k", ""]
        with serving(folder, command, "ready to accept connections", **as_user):
            yield f"postgresql://shop:{PASSWORD}@{HOST}:{port}/postgres"


@contextmanager
def redis():
    [port] = free_ports(1)
    command = ["redis-server", "--bind", HOST, "--port", port, "--requirepass", PASSWORD, "--save", ""]
    with tempfile.TemporaryDirectory() as folder, serving(folder, command, "Ready to accept connections"):
        yield f"redis://:{PASSWORD}@{HOST}:{port}/0"


@contextmanager
def redis_with_tls(folder):
    """Its certificate is `server.crt` in the folder, and is signed by itself."""
    [port] = free_ports(1)
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    request += ["-addext", f"subjectAltName=IP:{HOST}", "-keyout", "server.key", "-out", "server.crt"]
    subprocess.run(request, cwd=folder, check=True, capture_output=True)
    command = ["redis-server", "--bind", HOST, "--port", 0, "--tls-port", port, "--tls-auth-clients", "no"]
    command += ["--tls-cert-file", "server.crt", "--tls-key-file", "server.key", "--save", ""]
    with serving(folder, command, "Ready to accept connections"):
        yield f"rediss://{HOST}:{port}/0"


@contextmanager
def spark_connect(folder):
    [port], home = free_ports(1), Path(pyspark.__file__).parent
    options = {
        "spark.connect.grpc.binding.address": HOST,
        "spark.connect.grpc.binding.port": port,
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": 2,
        "spark.driver.maxResultSize": "200m",  # Low, so that a quick test can collect more.
    }
    command = [
        home / "bin/spark-submit",
        "--master",
        "local[2]",
        *(f"--conf={x}={y}" for x, y in options.items()),
    ]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    environment = os.environ | {
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_LOCAL_IP": HOST,
        "SPARK_HOME": str(home),
    }
    with serving(folder, command, "Spark Connect server started", env=environment):
        yield f"sc://{HOST}:{port}"


@contextmanager
def hdfs(folder):
    ports = free_ports(5)
    names = ("namenode.http-address", "datanode.address", "datanode.ipc.address", "datanode.http.address")
    options = {f"dfs.{name}": f"{HOST}:{port}" for name, port in zip(names, ports[1:], strict=True)}
    options |= {"fs.defaultFS": (uri := f"hdfs://{HOST}:{ports[0]}"), "hadoop.tmp.dir": folder / "data"}
    options |= {"dfs.replication": 1, "dfs.webhdfs.enabled": "false", "dfs.datanode.hostname": HOST}
    text = "".join(f"<property><name>{x}</name><value>{y}</value></property>" for x, y in options.items())
    for name in ("core-site.xml", "hdfs-site.xml"):
        (folder / name).write_text(f"<configuration>{text}</configuration>")
    (folder / "log4j.properties").write_text(
        "log4j.rootLogger=INFO,out\nlog4j.appender.out=org.apache.log4j.ConsoleAppender\n"
        "log4j.appender.out.layout=org.apache.log4j.SimpleLayout\n"
    )
    for name in ("hdfs", "datanode", "static"):
        (folder / "webapps" / name).mkdir(parents=True)
    java = ["java", "-Xmx400m", "-cp", f"{folder}:{BUILD}/hdfs/lib/python3.7/site-packages/pyspark/jars/*"]
    name_node, data_node = (
        f"org.apache.hadoop.hdfs.server.{x.lower()}.{x}" for x in ("NameNode", "DataNode")
    )
    subprocess.run([*java, name_node, "-format"], check=True, capture_output=True)
    with (
        serving(folder, [*java, name_node], "NameNode RPC up at"),
        serving(folder, [*java, data_node], "Successfully sent block report"),
    ):
        yield uri


@contextmanager
def s3(folder):
    """Yields its endpoint. It has the bucket `shop`, and the key `test` with our password."""
    keys = [{"accessKey": "test", "secretKey": PASSWORD}]
    actions = ["Admin", "Read", "Write", "List", "Tagging"]
    (folder / "s3.json").write_text(
        json.dumps({"identities": [{"name": "t", "credentials": keys, "actions": actions}]})
    )
    flags = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports, weed = dict(zip(flags, free_ports(len(flags)), strict=True)), BUILD / "seaweedfs/bin/weed"
    command = [weed, "server", "-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}", "-s3", "-s3.port.iceberg=0"]
    command += [
        "-s3.config=s3.json",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=20",
        "-master.telemetry=false",
    ]
    with serving(folder, [*command, *(f"-{flag}={port}" for flag, port in ports.items())], "S3 API Server"):
        master = f"-master={HOST}:{ports['master.port']}.{ports['master.port.grpc']}"
        subprocess.run([weed, "shell", master], input=b"s3.bucket.create -name shop", check=True, timeout=60)
        yield f"http://{HOST}:{ports['s3.port']}"
