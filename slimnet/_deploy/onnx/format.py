"""ONNX, as `Model.export` and `load` see it."""

from slimnet._deploy.onnx.exporting.writing import encode
from slimnet._deploy.onnx.importing.reading import read

__all__ = ["BATCH_SIZE", "encode", "read"]

BATCH_SIZE = None
