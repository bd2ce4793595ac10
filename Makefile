PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmarks

demo: .venv/installed
	$(BIN)/python -m fixtures.shop build/shop.duckdb
	$(BIN)/nullbayes scan build/shop.duckdb

# Bytecode saves each subprocess from compiling the package where Python may not cache it.
# There is a worker for each core, so more BLAS threads would only spin.
test: .venv/installed
	$(BIN)/python -m compileall -q nullbayes
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/installed
	$(BIN)/python -m benchmarks

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@
