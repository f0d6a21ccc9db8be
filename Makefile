PYTHON ?= python3
VENV ?= .venv
PDE ?= burgers
ARGS ?=
BIN := $(VENV)/bin
GPU := $(shell nvidia-smi -L >/dev/null 2>&1 && echo ,cuda12)

.PHONY: setup demo data test lint bench

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -e '.[dev$(GPU)]'
	touch $@

$(VENV)/.bench: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet -e '.[bench]'
	touch $@

demo: setup
	$(BIN)/python experiments/run.py --config=experiments/configs/demo.py $(ARGS)

data: setup
	$(BIN)/python data_gen/generate.py $(PDE) $(ARGS)

test: setup
	$(BIN)/python -m pytest -q -n 2 $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.bench
	$(BIN)/python experiments/benchmark.py $(ARGS)
