.PHONY: bench compare

# `make bench ARGS="--bench Convolution"` runs some of them.
bench: $(BUILT) $(VENV)/bench.installed
	$(BIN)/asv machine --yes > /dev/null
	$(BIN)/asv run --python=same --show-stderr $(ARGS)

# The peers take gigabytes, so they get an environment of their own.
PEERS := .venv-peers

compare:
	$(MAKE) VENV=$(PEERS) build $(PEERS)/peers.installed
	$(PEERS)/bin/python -m benchmarks.compare train $(ARGS)
	$(PEERS)/bin/python -m benchmarks.compare infer $(ARGS)
	$(PEERS)/bin/python -m benchmarks.compare int8 $(ARGS)
	$(if $(shell nvidia-smi -L 2> /dev/null | grep '^GPU'),$(MAKE) compare-gpu)
