"""Small data sets to try things on, and readers of folders."""

from slimnet._data.datasets import digits, read_idx
from slimnet._data.images import image_folder
from slimnet._data.mnist import read_data_sets

__all__ = ["digits", "image_folder", "read_data_sets", "read_idx"]
