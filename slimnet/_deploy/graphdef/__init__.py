"""The ``.pb`` format, as `Model.export` and `load` call it."""

from slimnet._deploy.graphdef.read import load
from slimnet._deploy.graphdef.write import encode

KEEPS_OPEN_SIZES = True

__all__ = ["KEEPS_OPEN_SIZES", "encode", "load"]
