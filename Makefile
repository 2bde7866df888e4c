PYTHON ?= python3
CONDA ?= micromamba
DIST_PYTHON ?= 3.12
# spark-submit and its workers take python3 from PATH.
IN_VENV = PATH="$(CURDIR)/.venv/bin:$$PATH"
FROM_CONDA_FORGE = $(CONDA) create --quiet --yes --override-channels --channel conda-forge --prefix
VERSION_TESTS = tests/recs_core/inputs tests/recs_core/spark tests/recs_core/storage tests/recs_core/numerics tests/recs_core/ranker \
  tests/recs_core/config \
  tests/recs_eval tests/test_rules.py tests/recs_core/app tests/test_format_1.py tests/test_shop_jobs.py tests/test_ml.py
DIST_PIP = .venv/bin/pip --python dist/environment/bin/python
SERVERS = postgresql libpostgresql-jdbc-java redis-server
BLAS = libopenblas0-pthread

.PHONY: setup run report reproduce bench dist test test-slow test-faults test-cluster test-versions test-services servers lint docs java conda

setup: java .venv/installed

run: setup
	$(IN_VENV) spark-submit jobs/fire_period.py $(ARGS)

report: setup
	$(IN_VENV) spark-submit jobs/backtest.py --set evaluation.periods=2 $(ARGS)

reproduce: setup
	$(IN_VENV) python benchmarks/quality.py $(ARGS)

bench: dist servers
	dpkg --status $(BLAS) >/dev/null 2>&1 || apt-get install -y -qq $(BLAS)
	.venv/bin/pip install --quiet --editable ".[bench]"
	$(IN_VENV) python benchmarks/speed.py
	$(IN_VENV) python benchmarks/scale.py
	$(IN_VENV) python benchmarks/night.py
	$(IN_VENV) python benchmarks/similar.py
	$(IN_VENV) python benchmarks/hamming.py
	$(IN_VENV) python benchmarks/delivery.py
	$(IN_VENV) python benchmarks/pages.py cost
	$(IN_VENV) OPENBLAS_NUM_THREADS=1 python benchmarks/visits.py latency latency_large

test: setup
	$(IN_VENV) pytest -q -m "not slow" --numprocesses 2 --dist loadgroup $(ARGS)

test-slow: setup
	$(IN_VENV) pytest -q -m slow $(ARGS)

test-faults: setup
	$(IN_VENV) pytest -q tests/long/test_interruptions.py tests/long/test_faults.py $(ARGS)

test-cluster: dist
	$(IN_VENV) pytest -q tests/long/test_cluster.py $(ARGS)

# Pairs of Spark, Java and Python, and then the lowest version of every package that pyproject.toml allows.
test-versions: dist build/spark-3.5 build/spark-4.0 build/java-8 build/java-21 build/lowest
	$(IN_VENV) pytest -q tests/long/test_versions.py
	PATH="$(CURDIR)/build/lowest/bin:$$PATH" pytest -q -m "not slow" $(or $(ARGS),$(VERSION_TESTS))

# The tests start each server on a free loopback port, and stop it.
test-services: servers build/spark-3.5 build/seaweedfs build/hdfs build/s3a
	$(IN_VENV) pytest -q $(or $(ARGS),tests/services/test_*.py)

servers: setup
	dpkg --status $(SERVERS) >/dev/null 2>&1 || { apt-get update -qq && apt-get install -y -qq $(SERVERS); }
	.venv/bin/pip install --quiet --editable ".[connect,postgres,redis]"

# The archive has its own Python, and the cluster brings pyspark. The other packages get the versions of .venv.
dist: setup conda
	rm -rf dist build/lib
	$(FROM_CONDA_FORGE) $(CURDIR)/dist/environment python=$(DIST_PYTHON)
	.venv/bin/pip freeze --exclude-editable > dist/versions.txt
	$(DIST_PIP) install --quiet --constraint dist/versions.txt ".[postgres,redis]" setuptools
	$(DIST_PIP) uninstall --quiet --yes pyspark py4j
	cp -r jobs dist/
	tar -C dist/environment -czf dist/fire-spark.tar.gz .

build/spark-%: | setup
	.venv/bin/pip install --quiet --target $@ "pyspark==$*.*"

build/java-%: | conda
	$(FROM_CONDA_FORGE) $(CURDIR)/$@ openjdk=$*

build/seaweedfs: | conda
	$(FROM_CONDA_FORGE) $(CURDIR)/$@ seaweedfs

# This old pyspark has the jars of a NameNode and a DataNode.
build/hdfs: | conda
	$(FROM_CONDA_FORGE) $(CURDIR)/$@ --no-deps pyspark=2.4.6 python=3.7

# AWS's own package has Hadoop's connector to S3, and its SDK.
build/s3a: | setup
	.venv/bin/pip install --quiet --no-deps --target $@ sagemaker-pyspark==1.4.5

build/lowest: pyproject.toml
	$(PYTHON) -m venv --clear $@
	sed -nE 's/^    "([a-z-]+)>=([0-9.]+).*/\1==\2.*/p' pyproject.toml | grep -v setuptools > $@/versions.txt
	$@/bin/pip install --quiet --constraint $@/versions.txt --editable . chispa hypothesis psutil pytest

docs: .venv/installed
	.venv/bin/python -m recs_core.config.reference > docs/settings.md

lint: .venv/installed
	$(IN_VENV) ruff check .
	$(IN_VENV) ruff format --check .
	$(IN_VENV) mypy
	$(IN_VENV) lint-imports

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version >/dev/null 2>&1 || { \
	  echo "Spark needs Java 17 or 21, and none was found in JAVA_HOME or on PATH."; \
	  echo "Install it: 'apt install openjdk-17-jre-headless' or 'brew install openjdk@17'."; exit 2; }

conda:
	@command -v $(CONDA) >/dev/null || { \
	  echo "This target installs programs from conda-forge, and $(CONDA) was not found."; \
	  echo "Install micromamba, or name another such tool: make CONDA=conda"; exit 2; }

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable ".[dev]"
	touch $@
