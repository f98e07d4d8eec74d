PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: install run test test-long test-gpu lint

install: .venv/installed

# pip is used only to fetch uv, which installs the rest.
.venv/installed: pyproject.toml
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/python -m pip install --quiet uv; }
	$(BIN)/uv pip install --python $(BIN)/python --editable . --group dev
	touch $@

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
