"""TensorFlow Lite: the converter, the importer and the interpreter."""

from slimnet._deploy.tflite.loading import read
from slimnet._deploy.tflite.writing import encode

BATCH_SIZE = 1

__all__ = ["BATCH_SIZE", "encode", "read"]
