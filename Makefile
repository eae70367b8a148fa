PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: setup run test test-integration lint bench

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[all]'
	touch $@

run: setup
	$(BIN)/seqrec run

test: setup
	$(BIN)/pytest

test-integration: setup
	tests/integration/install-services
	$(BIN)/pytest -m 'integration$(if $(QUICK), and not lengthy)'

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/quality.py
	$(BIN)/python benchmarks/elastic.py
