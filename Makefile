PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench

demo: .venv/base
	$(BIN)/fieldhealth demo
	@$(BIN)/fieldhealth report -c fieldhealth-demo -o fieldhealth-demo/report.html >/dev/null
	@echo "The report:   open fieldhealth-demo/report.html in a browser"
	@echo "The web page: $(BIN)/fieldhealth ui -c fieldhealth-demo"

test: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

bench: .venv/dev
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/learning.py
	$(BIN)/python benchmarks/profiles.py
	$(BIN)/python benchmarks/pages.py
	$(BIN)/python benchmarks/activity.py
	$(BIN)/python benchmarks/databases.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[ui]"
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@ .venv/base
