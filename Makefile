PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/installed
BENCH_READY := $(VENV)/peers-installed
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# Modules are compiled as they are first imported, which is far fewer than pip would compile.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test kernels lint format bench bench-quick docs

demo: $(READY)
	$(BIN)/streamfold demo

test: $(READY)
	$(MAKE) --jobs 2 lint kernels
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

# Compiles most kernels once, where each test process would compile its own.
kernels: $(READY)
	$(BIN)/streamfold demo --tuples 30000 --out $(VENV)/demo > /dev/null

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright --pythonpath $(BIN)/python

format: $(READY)
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

docs: $(READY)
	$(BIN)/python docs/generate.py

bench: $(BENCH_READY)
	$(BIN)/python -m benchmarks

bench-quick: $(BENCH_READY)
	$(BIN)/python -m benchmarks --quick

$(READY): pyproject.toml setup.py constraints.txt
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit("streamfold needs Python 3.11 to 3.13. Name one: make PYTHON=python3.13")'
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(INSTALL) --no-compile --editable '.[dev]'
	touch $@

$(BENCH_READY): $(READY)
	$(INSTALL) --editable '.[dev,bench]'
	touch $@

.PHONY: kafka demo-kafka
PORT ?= 9092

kafka: $(READY)
	$(BIN)/python -m tests.broker --port $(PORT)

demo-kafka: $(READY)
	$(BIN)/python -m tests.demo_kafka

.PHONY: chaos

chaos: $(READY)
	$(BIN)/python -m tests.worker.chaos

.PHONY: paper

paper: $(READY)
	$(BIN)/python -m benchmarks.paper
