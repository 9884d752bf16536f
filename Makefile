PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint envs/pins.txt
# Without bytecode, every job starts several times slower.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(BIN):$(PATH)

PYTEST := $(BIN)/pytest --numprocesses=auto --dist=loadgroup --no-loadscope-reorder
FAST := -m "not slow and not integration"

.PHONY: demo test pytest test-fast coverage lint docs hooks benchmark

demo: .venv/installed
	test -d demo || $(BIN)/aedflow init demo --example demo
	cd demo && $(BIN)/snakemake
	@echo "Open $(CURDIR)/demo/results/report.html"

# The linters use one core each, so they run beside the tests.
test: .venv/tools-installed
	$(MAKE) --jobs=2 --keep-going lint pytest

pytest: .venv/tools-installed
	$(PYTEST) --durations=15

test-fast: .venv/tools-installed
	$(PYTEST) --numprocesses=2 $(FAST)

coverage: .venv/tools-installed
	$(PYTEST) $(FAST) --cov --cov-report=term --cov-report=html

hooks: .venv/tools-installed
	$(BIN)/pre-commit install

docs: .venv/tools-installed
	$(BIN)/mkdocs build --strict

lint: .venv/tools-installed docs
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry src
	$(BIN)/npx --yes eslint@10.17.0 --max-warnings 0 src
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

benchmark: .venv/tools-installed
	$(BIN)/python -m benchmarks.throughput host force_call facets material torchsim study
	$(BIN)/python -m benchmarks.planning 5000 --only-plan

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml envs/pins.txt | .venv/pyvenv.cfg
	$(INSTALL) --compile --editable .
	touch $@

.venv/tools-installed: pyproject.toml envs/pins.txt | .venv/pyvenv.cfg
	$(INSTALL) --no-compile --editable '.[test]'
	touch $@ .venv/installed
