.PHONY: test-cortex-m bench-cortex-m

# Exported C on a Cortex-M4 and an M0 in QEMU, under Clang, and from Fortran. `.ci/run` names the
# packages of Debian that these need.
test-cortex-m: $(BUILT) $(VENV)/test.installed
	$(BIN)/python -m pytest $(ON_ALL_CORES) --dist=worksteal tests/boards $(ARGS)

# `make bench-cortex-m ARGS="a.tflite b.slimnet"` counts their instructions and their bytes.
bench-cortex-m: $(BUILT)
	$(BIN)/python -m benchmarks.cortex_m $(ARGS)
