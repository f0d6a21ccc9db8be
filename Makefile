PYTHON ?= python3
VENV ?= .venv
PDE ?= burgers
ARGS ?=
BIN := $(VENV)/bin
GPU := $(shell nvidia-smi -L >/dev/null 2>&1 && echo ,cuda12)

.PHONY: setup demo data test lint bench apebench verify check-gpu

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
	$(BIN)/python -m pytest -q -n 2 --dist worksteal $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.bench
	$(BIN)/python experiments/benchmark.py $(ARGS)

# APEBench pins an old exponax, so it makes its data in an environment of its own.
$(VENV)/apebench/.installed: | setup
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet apebench==0.1.1
	touch $@

apebench: setup $(VENV)/apebench/.installed
	$(BIN)/python experiments/apebench/run.py $(VENV)/apebench/bin/python $(ARGS)
	$(BIN)/python experiments/tables.py

verify: setup
	$(BIN)/python experiments/inference/verify.py $(ARGS)

# JAX would otherwise take most of the card's memory, and leave none for the peer.
check-gpu: $(VENV)/.bench
	$(BIN)/python experiments/core/check_gpu.py
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(BIN)/python experiments/benchmark.py --gpu operators $(ARGS)
