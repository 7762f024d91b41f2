"""Small data sets to try things on."""

from slimnet._model.datasets import digits, read_idx

__all__ = ["digits", "read_idx"]
