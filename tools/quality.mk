.PHONY: quality

# Debian's packages dataset-fashion-mnist and r-cran-mlbench put the data here.
FASHION_MNIST ?= /usr/share/datasets/fashion-mnist
LETTERS ?= /usr/lib/R/site-library/mlbench/data/LetterRecognition.rda

# `make quality ARGS="--tasks mlp --seeds 0"` runs a part of it.
quality:
	$(MAKE) VENV=$(PEERS) build $(PEERS)/quality.installed
	SLIMNET_NUM_THREADS=1 $(PEERS)/bin/python -m benchmarks.quality $(FASHION_MNIST) $(LETTERS) $(ARGS)
