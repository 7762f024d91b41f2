"""TensorFlow Lite: the converter, the importer and the interpreter."""

from slimnet._deploy.tflite.read.loading import load
from slimnet._deploy.tflite.write.encoding import encode

KEEPS_OPEN_SIZES = False

__all__ = ["KEEPS_OPEN_SIZES", "encode", "load"]
