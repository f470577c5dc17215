PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lowest wheel bench

demo: .venv/base
	$(BIN)/fieldhealth demo
	@$(BIN)/fieldhealth report -c fieldhealth-demo -o fieldhealth-demo/report.html >/dev/null
	@echo "The report:   open fieldhealth-demo/report.html in a browser"
	@echo "The web page: $(BIN)/fieldhealth ui -c fieldhealth-demo"

test: .venv/dev .venv/dbt/installed .venv/warehouses/installed .venv/orchestrators/installed $(if $(shell command -v npm),.venv/azurite/installed)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

# The quick tests, on the lowest version of each dependency. Old libraries warn of much, and Spark 3.5 has no Connect server.
QUICK := tests/checks/test_counting.py tests/checks/test_ranges.py tests/core tests/cli tests/engines/test_databases.py \
	tests/sources/test_csv.py tests/sources/test_database*.py tests/sources/test_exact_values.py tests/sources/test_f*.py tests/sources/test_iceberg.py \
	tests/alerts/test_services.py tests/thresholds/test_auto.py tests/web/test_form.py
lowest: .venv/lowest/installed
	.venv/lowest/bin/pytest -W ignore -k "not (spark or clickhouse or snowflake)" $(QUICK)
	.venv/lowest/bin/pytest -W ignore -k spark tests/checks/test_ranges.py

# The wheel alone, with no extras and outside the checkout, must do what the README starts with.
wheel:
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; $(PYTHON) -m venv "$$away"; PATH="$$away/bin:$$PATH"; \
	pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$$away" .; cd "$$away"; \
	pip install --quiet --disable-pip-version-check ./*.whl; fieldhealth demo >/dev/null; \
	printf 'id,city\n1,Oslo\n2,Lima\n' >t.csv; fieldhealth init t.csv >/dev/null; fieldhealth run; \
	fieldhealth sql "SELECT run_status FROM events_summary"

BENCH ?= speed peers features shapes activity pages scale learning profiles databases compare revisits grouping buckets many_tables shared_store dbt_tests watch_speed
bench: .venv/dev .venv/dbt/installed .venv/warehouses/installed
	set -e; for part in $(BENCH); do echo; echo "== $$part"; $(BIN)/python benchmarks/$$part.py; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[ui]"
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@ .venv/base

# dbt pins many libraries, so it has an environment of its own. From 1.12 on, it downloads a program as it is installed.
.venv/dbt/installed: | $(BIN)/python
	$(PYTHON) -m venv .venv/dbt
	.venv/dbt/bin/python -m pip install --quiet --disable-pip-version-check "dbt-core<1.12" dbt-duckdb
	touch $@

# That this resolves shows that every extra can be installed beside Airflow, Dagster and dbt at once.
.venv/orchestrators/installed: pyproject.toml | .venv/dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --editable ".[all,airflow,dagster]" dagster-dbt "dbt-core<1.12" dbt-duckdb
	touch $@

# The test tools must make do with the lowest versions. The import linter would not, and is not needed.
.venv/lowest/installed: pyproject.toml | .venv/dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip compile --quiet --python $(@D) --resolution lowest-direct --extra all pyproject.toml >$(@D)/versions.txt
	echo import-linter | $(BIN)/uv pip install --quiet --python $(@D) --constraints $(@D)/versions.txt --excludes - --editable ".[dev]"
	touch $@

# Microsoft's emulator of Azure's storage. Later releases need Node.js 22.
.venv/azurite/installed: | $(BIN)/python
	npm install --silent --ignore-scripts --no-audit --no-fund --no-update-notifier --prefix .venv/azurite azurite@3.35.0

# ClickHouse's engine, and an emulator of Snowflake, which pins SQLGlot and needs an older connector than the tests use.
.venv/warehouses/installed: | $(BIN)/python
	$(PYTHON) -m venv .venv/warehouses
	.venv/warehouses/bin/python -m pip install --quiet --disable-pip-version-check "fakesnow[server]==0.12.*" "snowflake-connector-python<5" "chdb-core>=26.12"
	touch $@
