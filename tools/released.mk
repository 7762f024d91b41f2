.PHONY: pin-names

# Adds the new public names, arguments and flags to tests/released/names.txt.
pin-names: $(BUILT) $(VENV)/test.installed
	$(BIN)/python -m tests.released.test_names
