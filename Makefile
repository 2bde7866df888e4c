PYTHON ?= python3
# spark-submit and its workers take python3 from PATH.
IN_VENV = PATH="$(CURDIR)/.venv/bin:$$PATH"

.PHONY: setup run report reproduce test lint java

setup: java .venv/installed

run: setup
	$(IN_VENV) spark-submit jobs/fire_period.py $(ARGS)

report: setup
	$(IN_VENV) spark-submit jobs/backtest.py --set evaluation.periods=2 $(ARGS)

reproduce: setup
	$(IN_VENV) python benchmarks/quality.py $(ARGS)

test: setup
	$(IN_VENV) pytest -q $(ARGS)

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
