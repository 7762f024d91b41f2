.PHONY: doc picture

doc: $(BUILT) $(VENV)/doc.installed
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --builder html doc build/doc

picture: $(BUILT) $(VENV)/doc.installed
	$(BIN)/python tools/picture.py doc/shrink.png
