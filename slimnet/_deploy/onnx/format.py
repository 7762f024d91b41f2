"""ONNX, as `Model.export` and `load` see it."""

from slimnet._deploy.onnx.read.loading import load
from slimnet._deploy.onnx.write.encoding import encode

__all__ = ["KEEPS_OPEN_SIZES", "encode", "load"]

KEEPS_OPEN_SIZES = True
