PYTHON ?= python3
# spark-submit and its workers take python3 from PATH.
IN_VENV = PATH="$(CURDIR)/.venv/bin:$$PATH"
VERSION_TESTS = tests/recs_core/data tests/recs_core/engine tests/recs_core/kernels tests/recs_core/ranker tests/recs_core/test_config.py \
  tests/recs_eval tests/test_rules.py tests/test_release.py tests/test_format_1.py
DIST_PIP = .venv/bin/pip --python dist/environment/bin/python

.PHONY: setup run report reproduce bench dist test test-slow test-faults test-cluster test-versions lint docs java

setup: java .venv/installed

run: setup
	$(IN_VENV) spark-submit jobs/fire_period.py $(ARGS)

report: setup
	$(IN_VENV) spark-submit jobs/backtest.py --set evaluation.periods=2 $(ARGS)

reproduce: setup
	$(IN_VENV) python benchmarks/quality.py $(ARGS)

bench: dist
	.venv/bin/pip install --quiet --editable ".[bench]"
	$(IN_VENV) python benchmarks/speed.py
	$(IN_VENV) python benchmarks/scale.py

test: setup
	$(IN_VENV) pytest -q -m "not slow" $(ARGS)

test-slow: setup
	$(IN_VENV) pytest -q -m slow $(ARGS)

test-faults: setup
	$(IN_VENV) pytest -q tests/long/test_interruptions.py tests/long/test_faults.py $(ARGS)

test-cluster: dist
	$(IN_VENV) pytest -q tests/long/test_cluster.py $(ARGS)

# Both lines of Spark with the archive, and then the lowest version of every package that pyproject.toml allows.
test-versions: dist build/spark-3.5 build/spark-4 build/lowest
	set -e; for spark in $(filter build/spark-%,$^); do for model in fire dfm; do \
	  SPARK_HOME=$(CURDIR)/$$spark/pyspark PYSPARK_PYTHON=$(CURDIR)/dist/environment/bin/python \
	    $$spark/pyspark/bin/spark-submit dist/jobs/$${model}_period.py --period 2024-05..2024-06 \
	    --set output.path=$$spark/out history.path=$$spark/out/history; \
	done; done
	PATH="$(CURDIR)/build/lowest/bin:$$PATH" pytest -q $(or $(ARGS),$(VERSION_TESTS))

# The cluster brings its own pyspark. The other packages get the versions that .venv has.
dist: setup
	rm -rf dist build/lib
	$(PYTHON) -m venv --copies --without-pip dist/environment
	.venv/bin/pip freeze --exclude-editable > dist/versions.txt
	$(DIST_PIP) install --quiet --constraint dist/versions.txt .
	$(DIST_PIP) uninstall --quiet --yes pyspark py4j
	cp -r jobs dist/
	tar -C dist/environment -czf dist/fire-spark.tar.gz .

build/spark-%: | setup
	.venv/bin/pip install --quiet --target $@ "pyspark==$*.*"

build/lowest: pyproject.toml
	$(PYTHON) -m venv --clear $@
	sed -nE 's/^    "([a-z-]+)>=([0-9.]+).*/\1==\2.*/p' pyproject.toml > $@/versions.txt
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

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable ".[dev]"
	touch $@
