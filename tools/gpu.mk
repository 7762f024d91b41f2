# These need an NVIDIA GPU. `make test-oracles` runs the same tests without one, in emulation.

.PHONY: test-gpu

test-gpu: $(BUILT) $(VENV)/test.installed $(VENV)/gpu.installed
	$(BIN)/python -m pytest tests/gpu $(ARGS)
