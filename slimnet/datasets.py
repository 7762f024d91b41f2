"""Small data sets to try things on."""

from slimnet._data.datasets import digits, read_idx
from slimnet._data.mnist import read_data_sets

__all__ = ["digits", "read_data_sets", "read_idx"]
