"""The ``.pb`` format, as `Model.export` and `load` call it."""

from slimnet._deploy.graphdef.read import load
from slimnet._deploy.graphdef.write import encode

BATCH_SIZE = None

__all__ = ["BATCH_SIZE", "encode", "load"]
