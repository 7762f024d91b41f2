# These need an NVIDIA GPU, and a network to install from: gpu_report.py needs none.
# `make test-oracles` runs the same tests without a GPU, in emulation.

.PHONY: test-gpu bench-gpu compare-gpu

test-gpu: $(BUILT) $(VENV)/test.installed $(VENV)/gpu.installed
	$(BIN)/python -m pytest tests/gpu $(ARGS)

bench-gpu: $(VENV)/gpu.installed
	$(MAKE) bench ARGS="--bench OnGpu $(ARGS)"

compare-gpu:
	$(MAKE) VENV=$(PEERS) build $(PEERS)/peers.installed $(PEERS)/gpu.installed
	$(PEERS)/bin/python -m benchmarks.compare gpu $(ARGS)
