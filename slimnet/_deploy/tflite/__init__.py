"""TensorFlow Lite: the converter, the importer and the interpreter."""

from slimnet._deploy.tflite.read.loading import load
from slimnet._deploy.tflite.write.encoding import encode

BATCH_SIZE = None

__all__ = ["BATCH_SIZE", "encode", "load"]
