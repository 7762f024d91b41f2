"""The ``.pb`` format, as `Model.export` and `load` call it."""

from slimnet._deploy.pb_reading import read
from slimnet._deploy.pb_writing import encode

BATCH_SIZE = None

__all__ = ["BATCH_SIZE", "encode", "read"]
