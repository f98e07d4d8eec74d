PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: install run test test-long test-gpu lint constraints

install: .venv/installed

# pip is used only to fetch uv, which installs the rest.
$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --python $(BIN)/python --editable . --group dev \
		--constraints constraints.txt --build-constraints constraints.txt
	touch $@

# Renew the list of tested versions. Every version that still fits pyproject.toml stays, unless you ask for more:
# `make constraints UPGRADE=--upgrade` for all packages, or UPGRADE='--upgrade-package numpy' for one.
constraints: | $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --group dev --universal --python-version 3.11 --no-annotate --quiet \
		--custom-compile-command 'make constraints' --output-file constraints.txt $(UPGRADE)

run: install
	$(BIN)/nightbench run

test: install
	$(PYTEST) -m 'not long and not gpu'

test-long: install
	$(PYTEST) -m 'long and not gpu'

test-gpu: install
	$(BIN)/pytest -m gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
