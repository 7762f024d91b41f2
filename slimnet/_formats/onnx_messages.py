"""ONNX's protocol buffers, as far as models for inference need them."""

from __future__ import annotations

from functools import cache
from types import SimpleNamespace

import numpy as np

from slimnet._formats.protobuf import message_classes

# ONNX's readers tell a zero from an absent value, and `oneof` makes proto3 write zeros too.
MESSAGES = {
    "Entry": "string key = 1; string value = 2",
    "Tensor": """
        repeated int64 dims = 1; int32 data_type = 2; repeated float float_data = 4;
        repeated int32 int32_data = 5; repeated int64 int64_data = 7; string name = 8;
        oneof bytes raw_data = 9; repeated double double_data = 10;
        repeated uint64 uint64_data = 11; repeated Entry external_data = 13;
        int32 data_location = 14""",
    "Attribute": """
        string name = 1; oneof float f = 2; oneof int64 i = 3; oneof bytes s = 4;
        oneof Tensor t = 5; oneof Graph g = 6; repeated float floats = 7; repeated int64 ints = 8;
        repeated bytes strings = 9; int32 type = 20""",
    "Node": """
        repeated string input = 1; repeated string output = 2; string name = 3; string op_type = 4;
        repeated Attribute attribute = 5; string domain = 7; repeated Entry metadata_props = 9""",
    "Dimension": "oneof int64 dim_value = 1; oneof string dim_param = 2",
    "Shape": "repeated Dimension dim = 1",
    "TensorType": "int32 elem_type = 1; Shape shape = 2",
    "Type": "TensorType tensor_type = 1",
    "ValueInfo": "string name = 1; Type type = 2",
    "Graph": """
        repeated Node node = 1; string name = 2; repeated Tensor initializer = 5;
        string doc_string = 10; repeated ValueInfo input = 11; repeated ValueInfo output = 12;
        repeated ValueInfo value_info = 13""",
    "Opset": "string domain = 1; int64 version = 2",
    "Model": """
        int64 ir_version = 1; string producer_name = 2; string domain = 4; int64 model_version = 5;
        string doc_string = 6; Graph graph = 7; repeated Opset opset_import = 8;
        repeated Entry metadata_props = 14""",
}

ATTRIBUTE_FIELDS = {1: "f", 2: "i", 3: "s", 4: "t", 5: "g", 6: "floats", 7: "ints", 8: "strings"}
"""The field that holds each type of attribute."""

ELEMENT_TYPES: dict[int, np.dtype[np.generic]] = {
    number: np.dtype(name)
    for number, name in {
        1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64",
        9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64",
    }.items()
}  # fmt: skip
ELEMENT_NUMBERS = {dtype: number for number, dtype in ELEMENT_TYPES.items()}


@cache
def messages() -> SimpleNamespace:
    """Return the message classes, loading protobuf at the first call."""
    return message_classes("slimnet.onnx", MESSAGES)
