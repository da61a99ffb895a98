PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-matrix test-gpu fuzz lint docs bench bench-gpu fixtures

demo: .venv/installed
	$(BIN)/python examples/rbf_residual.py

test: .venv/installed-dev
	$(BIN)/python -m compileall -q src  # Many tests start a process.
	$(BIN)/python -m pytest -q -n 2

test-slow: .venv/installed-dev
	$(BIN)/python -m pytest -q -n 2 -m slow

test-matrix:
	$(PYTHON) tools/test_matrix.py $(ON)

# These two install nothing, so that they also run from a bare source tree on a machine with a card.
DEVICE ?= cuda
GPU_PYTHON ?= $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))

test-gpu:
	PYTHONPATH=src TRACEONCE_TEST_DEVICE=$(DEVICE) $(GPU_PYTHON) -m pytest -q -m 'gpu and not slow' $(PYTEST)

bench-gpu:
	PYTHONPATH=src BENCH_DEVICE=$(DEVICE) $(GPU_PYTHON) -m benchmarks $(or $(ONLY),gpu) $(if $(ROUNDS),--rounds $(ROUNDS))

FUZZERS ?= programs python cache loops files savedmodels
MINUTES ?= 20
fuzz: $(FUZZERS:%=fuzz-%)

fuzz-%: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m fuzz $* --minutes $(MINUTES) $(if $(SEEDS),--seeds $(SEEDS))

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python tools/write_docs.py

bench: .venv-bench/installed
	.venv-bench/bin/python -m compileall -q src  # As installing does for the peers.
	.venv-bench/bin/python -m benchmarks $(ONLY) $(if $(ROUNDS),--rounds $(ROUNDS)) $(if $(PUBLISH),--publish)

fixtures: .venv-bench/installed
	.venv-bench/bin/python -m tools.tensorflow_fixtures

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@

# The newest JAX needs Python 3.12 or later, whatever the package itself runs on.
BENCH_PYTHON ?= $(shell \
	for python in $(PYTHON) python3.13 python3.14 python3.12 \
		$$(pyenv root 2>/dev/null)/versions/3.1[3-9]*/bin/python; do \
	$$python -c 'import sys; assert sys.version_info >= (3, 12)' 2>/dev/null \
		&& echo $$python && break; done)

.venv-bench/installed: pyproject.toml benchmarks/requirements.txt
	test -x .venv-bench/bin/python || \
		$(or $(BENCH_PYTHON),$(error Set BENCH_PYTHON to a Python 3.12 or later)) -m venv .venv-bench
	.venv-bench/bin/python -m pip install -q -U -e . -r benchmarks/requirements.txt
	touch $@
