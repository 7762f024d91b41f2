# Every target does its own set-up, in the virtual environment $(VENV).
# tools/*.mk add more targets. They can depend on $(BUILT), and on $(VENV)/NAME.installed for the
# packages in requirements/NAME.txt.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILT := $(VENV)/slimnet.built
# Extra arguments for pytest, as in `make test ARGS="-k conv"`.
ARGS ?=
ON_ALL_CORES := --numprocesses=auto --maxprocesses=4
# Some tools start others by name, as cython-lint starts pycodestyle.
export PATH := $(PATH):$(abspath $(BIN))

CYTHON_SOURCES := $(shell find slimnet -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi')
C_SOURCES := $(shell find slimnet -name '*.c' -o -name '*.h')

.PHONY: build demo test test-slow test-oracles lint format clean
.DELETE_ON_ERROR:
# Two pips must not write to one environment at once. The build is parallel in itself.
.NOTPARALLEL:

build: $(BUILT)

demo: $(BUILT)
	$(BIN)/python -m slimnet demo

test: $(BUILT) $(VENV)/test.installed
	$(BIN)/python -m pytest $(ON_ALL_CORES) --dist=worksteal -m "not slow" $(ARGS)

test-slow: $(BUILT) $(VENV)/test.installed
	$(BIN)/python -m pytest $(ON_ALL_CORES) --dist=worksteal -m slow $(ARGS)

test-oracles: $(BUILT) $(VENV)/test.installed $(VENV)/oracles.installed
	$(BIN)/python -m pytest $(ON_ALL_CORES) --dist=loadfile tests/oracles $(ARGS)

lint: $(BUILT) $(VENV)/lint.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/cython-lint $(CYTHON_SOURCES)
	$(BIN)/mypy

format: $(VENV)/lint.installed
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

clean:
	rm -rf build dist slimnet.egg-info $(BUILT)
	find slimnet -name '*.so' -delete

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("slimnet needs Python 3.11 or later: try `make PYTHON=python3.11`")'
	$(PYTHON) -m venv $(VENV)

.PRECIOUS: $(VENV)/%.installed
$(VENV)/%.installed: requirements/%.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --requirement $<
	touch $@

# pip compiles every extension, so it runs only when the package's description has changed.
$(BUILT): pyproject.toml setup.py $(CYTHON_SOURCES) $(C_SOURCES) $(VENV)/build.installed
	$(if $(filter pyproject.toml,$?), \
	    $(BIN)/pip install --quiet --no-build-isolation --editable ., \
	    $(BIN)/python setup.py --quiet build_ext --inplace $(if $(filter setup.py,$?),--force))
	touch $@

-include $(wildcard tools/*.mk)
