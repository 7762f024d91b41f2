.PHONY: fuzz

# Ten minutes for each reader. `make fuzz ARGS="onnx --seconds 60"` tries one, for less.
fuzz: $(BUILT) $(VENV)/test.installed $(VENV)/fuzz.installed
	$(BIN)/python -m tools.fuzz $(ARGS)
