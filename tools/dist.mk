# Packages, and checks of them as a user installs them. Each check compiles the package anew.

.PHONY: sdist dist conda dist-check check-wheel check-sdist check-git check-conda test-lowest

# micromamba, mamba or conda.
CONDA ?= micromamba
CONDA_PYTHON ?= 3.13
CONDA_CREATE := $(CONDA) create --quiet --yes --override-channels
CHANNEL := $(CURDIR)/build/channel
RATTLER := $(CURDIR)/.venv-rattler

# setuptools would also pack whatever an earlier list of sources names.
sdist: $(VENV)/dist.installed
	rm -rf dist slimnet.egg-info/SOURCES.txt
	$(BIN)/python -m build --quiet --sdist

# The wheel is made from the sdist, so it has nothing that an earlier build left in the tree.
dist: sdist
	$(BIN)/pip wheel --quiet --no-deps --no-cache-dir --wheel-dir dist dist/*.tar.gz

$(RATTLER):
	$(CONDA_CREATE) --prefix $@ --channel conda-forge rattler-build

conda: | $(RATTLER)
	rm -rf $(CHANNEL)
	$(RATTLER)/bin/rattler-build build --recipe recipe --variant python=$(CONDA_PYTHON) \
	    --channel conda-forge --output-dir $(CHANNEL)

dist-check: check-wheel check-sdist check-git check-conda

# Runs the command $(1), which makes the environment $$env outside the tree, and checks the result.
define check_install
set -e; unset PYTHONPATH; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; env=$$folder/env; \
    $(1); "$$env/bin/python" -I tools/check_install.py $(2)
endef
PIP_INSTALL = $(PYTHON) -m venv "$$env"; "$$env/bin/pip" install --quiet --no-cache-dir

check-wheel: dist
	$(call check_install,$(PIP_INSTALL) dist/*.whl,dist/*.whl)

check-sdist: sdist
	$(call check_install,$(PIP_INSTALL) dist/*.tar.gz)

# This installs the last commit, so new files must be committed first.
check-git:
	$(call check_install,$(PIP_INSTALL) "git+file://$(CURDIR)")

check-conda: conda
	$(call check_install,$(CONDA_CREATE) --prefix "$$env" --channel "file://$(CHANNEL)" \
	    --channel conda-forge slimnet)

# Builds and tests the sdist with the oldest release of each requirement. PYTHON should be 3.11.
test-lowest: sdist
	rm -rf build/lowest && mkdir -p build/lowest
	tar -xzf dist/*.tar.gz -C build/lowest --strip-components=1
	PIP_CONSTRAINT="$(CURDIR)/requirements/lowest.txt" $(MAKE) -C build/lowest VENV=.venv test
