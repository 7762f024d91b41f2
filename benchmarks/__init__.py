"""Benchmarks: `make bench` runs those for asv, and `make compare` times slimnet beside its peers."""
