PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CPP := $(shell find native -name '*.cpp' -o -name '*.h')
SOURCES := $(filter-out native/checks/%,$(CPP)) CMakeLists.txt pyproject.toml
STUB := src/recmill/_native.pyi
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := -m pytest -n 2 --dist loadfile --no-loadscope-reorder

# The core tests are those that are not slow and whose libraries are installed, so each of these
# targets has an environment of its own. With CI set, an absent library would be a failure.
CORE := $(VENV)-core
FLOORS := $(VENV)-floors
CORE_TESTS = CI= RECMILL_EXAMPLES=$${RECMILL_EXAMPLES:-10} $(<D)/bin/python $(PYTEST) -m 'not slow'

# An install that compiles no bytecode is far quicker, if each import may then keep its own.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: quickstart test test-core test-floors lint format stubs bench

quickstart: $(VENV)/.core
	$(BIN)/python examples/quickstart.py

test: $(VENV)/.dev
	$(BIN)/python $(PYTEST) --durations=15

test-core: $(CORE)/.installed
	$(CORE_TESTS)

test-floors: $(FLOORS)/.installed
	$(CORE_TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CPP)
	$(BIN)/python -m nanobind.stubgen -q -m recmill._native -o build/_native.pyi
	diff build/_native.pyi $(STUB)

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(CPP)

stubs: $(VENV)/.dev
	$(BIN)/python -m nanobind.stubgen -q -m recmill._native -o $(STUB)

bench: $(VENV)/.dev
	$(INSTALL) grain scikit-image
	$(BIN)/python -m benchmarks $(JOBS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: $(SOURCES) | $(BIN)/python
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q src
	touch $@

$(VENV)/.dev: $(SOURCES) constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[test,lint]' --config-settings=cmake.define.RECMILL_WERROR=ON
	$(BIN)/python -m compileall -q src
	touch $@ $(VENV)/.core

$(CORE)/.installed: $(SOURCES) constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --constraint constraints.txt \
		--editable '.[test-core]'
	touch $@

# pip would go back through hundreds of releases of boto3 to find one that suits the floors.
$(FLOORS)/.installed: $(SOURCES) .ci/floors.py
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python .ci/floors.py > $(@D)/floors.txt
	$(@D)/bin/python -m pip install --quiet uv
	$(@D)/bin/uv pip install --quiet --python $(@D) --constraints $(@D)/floors.txt \
		--editable '.[test-extras]'
	touch $@

include $(sort $(wildcard native/checks/*.mk))
