"""TensorFlow Lite: convert a graph to a ``.tflite`` file, and run one."""

from slimnet._deploy.tflite.calibration import OpsSet, Optimize, RepresentativeDataset, TargetSpec
from slimnet._deploy.tflite.converter import (
    TFLiteConverter,
    convert_op_hints_to_stubs,
    toco_convert,
)
from slimnet._deploy.tflite.interpreter import Interpreter
from slimnet._layers.lstm_cells import TFLiteLSTMCell

__all__ = [
    "Interpreter",
    "OpsSet",
    "Optimize",
    "RepresentativeDataset",
    "TFLiteConverter",
    "TFLiteLSTMCell",
    "TargetSpec",
    "convert_op_hints_to_stubs",
    "toco_convert",
]
