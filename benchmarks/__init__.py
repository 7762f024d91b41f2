"""Benchmarks: `make bench` runs those for asv; `make compare` times slimnet beside its peers."""
