"""TensorFlow's GraphDef messages, and their attribute values as plain Python data."""

from __future__ import annotations

import math
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from slimnet._base import dtypes, shapes
from slimnet._base.dtypes import Array, DType
from slimnet._base.limits import MAX_MESSAGE_BYTES, MAX_PADDED_ELEMENTS
from slimnet._base.shapes import Sizes, TensorShape
from slimnet._formats.protobuf import message_classes

_TYPE_NAMES = (
    "INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32 "
    "BFLOAT16 QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64"
)
ENUMS = {"DataType": {f"DT_{name}": number for number, name in enumerate(_TYPE_NAMES.split())}}
MESSAGES = {
    "Dim": "int64 size = 1; string name = 2",
    "TensorShapeProto": "repeated Dim dim = 2; bool unknown_rank = 3",
    "TensorProto": """
        DataType dtype = 1; TensorShapeProto tensor_shape = 2; int32 version_number = 3;
        bytes tensor_content = 4; repeated float float_val = 5; repeated double double_val = 6;
        repeated int32 int_val = 7; repeated bytes string_val = 8; repeated int64 int64_val = 10;
        repeated bool bool_val = 11; repeated uint32 uint32_val = 16;
        repeated uint64 uint64_val = 17""",
    "ListValue": """
        repeated bytes s = 2; repeated int64 i = 3; repeated float f = 4; repeated bool b = 5;
        repeated DataType type = 6; repeated TensorShapeProto shape = 7;
        repeated TensorProto tensor = 8""",
    "AttrValue": """
        oneof ListValue list = 1; oneof bytes s = 2; oneof int64 i = 3; oneof float f = 4;
        oneof bool b = 5; oneof DataType type = 6; oneof TensorShapeProto shape = 7;
        oneof TensorProto tensor = 8""",
    "NodeDef": """
        string name = 1; string op = 2; repeated string input = 3; string device = 4;
        map AttrValue attr = 5""",
    "VersionDef": "int32 producer = 1; int32 min_consumer = 2; repeated int32 bad_consumers = 3",
    "GraphDef": "repeated NodeDef node = 1; VersionDef versions = 4",
}
_VALUE_FIELDS = {
    "float32": "float_val", "float64": "double_val", "int64": "int64_val", "bool": "bool_val",
    "string": "string_val", "uint32": "uint32_val", "uint64": "uint64_val",
}  # fmt: skip
# TensorFlow marks a reference to a variable by adding this to the type's number.
_REFERENCE_OFFSET = 100


@cache
def messages() -> SimpleNamespace:
    """Return the message classes, loading protobuf at the first call."""
    return message_classes("slimnet.graph", MESSAGES, ENUMS)


def write_shape(message: Any, sizes: Sizes | None) -> None:
    """Fill a TensorShapeProto."""
    message.SetInParent()
    message.unknown_rank = sizes is None
    for size in sizes or ():
        message.dim.add(size=-1 if size is None else size)


def read_shape(message: Any) -> Sizes | None:
    """Read a TensorShapeProto."""
    if message.unknown_rank:
        return None
    sizes = tuple(None if dim.size < 0 else dim.size for dim in message.dim)
    shapes.check_limits(sizes)
    return sizes


def write_tensor(message: Any, array: Array) -> None:
    """Fill a TensorProto."""
    dtype = dtypes.as_dtype(array.dtype)
    message.dtype = dtype.as_datatype_enum
    write_shape(message.tensor_shape, array.shape)
    if dtype is dtypes.string:
        message.string_val.extend(array.ravel().tolist())
    else:
        message.tensor_content = array.astype(dtype.numpy.newbyteorder("<"), copy=False).tobytes()


def _listed(message: Any) -> Any:
    return getattr(message, _VALUE_FIELDS.get(dtypes.as_dtype(message.dtype).name, "int_val"))


def count_omitted(message: Any) -> tuple[int, bool]:
    """Return how many elements a TensorProto leaves out, and whether they would take memory.

    They take none if all of the tensor's elements are equal.
    """
    n_listed, count = len(_listed(message)), shapes.count(read_shape(message.tensor_shape)) or 0
    return 0 if message.tensor_content else max(count - n_listed, 0), n_listed > 1


def read_tensor(message: Any) -> Array:
    """Read a TensorProto. The last listed value fills what the list leaves of the shape."""
    dtype = dtypes.as_dtype(message.dtype)
    sizes: Any = list(read_shape(message.tensor_shape) or ())
    if None in sizes or (count := math.prod(sizes)) * dtype.size > MAX_MESSAGE_BYTES + 1:
        raise ValueError(f"a constant has the shape {sizes}; the limit is 2 GiB, with no size open")
    content = message.tensor_content
    if content:
        if dtype is dtypes.string or len(content) != count * dtype.size:
            raise ValueError(f"a {dtype.name} constant of shape {sizes} has {len(content)} bytes")
        stored = np.frombuffer(
            content, np.uint8 if dtype.is_bool else dtype.numpy.newbyteorder("<")
        )
        return stored.astype(dtype.numpy).reshape(sizes)
    values = list(_listed(message))
    if len(values) > count:
        raise ValueError(f"a constant of shape {sizes} has {len(values)} values")
    listed = dtypes.to_array(values or [b"" if dtype is dtypes.string else 0], dtype)
    if len(listed) == 1:
        return np.broadcast_to(listed.reshape(()), sizes)
    if count - len(listed) > MAX_PADDED_ELEMENTS:
        raise ValueError(f"a constant omits values past the limit of {MAX_PADDED_ELEMENTS:,}")
    return np.pad(listed, (0, count - len(listed)), "edge").reshape(sizes)


def _field_of(value: Any) -> tuple[str, Any]:
    if isinstance(value, str):
        return "s", value.encode()
    if isinstance(value, DType):
        return "type", value.as_datatype_enum
    for field, kind in (("s", bytes), ("b", bool), ("i", int), ("f", float)):
        if isinstance(value, kind):
            return field, value
    raise TypeError(f"{value!r} cannot be an attribute in a GraphDef")


def write_attr(message: Any, value: Any) -> None:
    """Fill an AttrValue."""
    if isinstance(value, np.ndarray):
        write_tensor(message.tensor, value)
    elif isinstance(value, TensorShape):
        write_shape(message.shape, value.sizes)
    elif isinstance(value, tuple):
        message.list.SetInParent()
        for item in value:
            if isinstance(item, TensorShape):
                write_shape(message.list.shape.add(), item.sizes)
            else:
                field, plain = _field_of(item)
                getattr(message.list, field).append(plain)
    else:
        setattr(message, *_field_of(value))


def _plain(field: str, value: Any) -> Any:
    if field == "s":
        return value.decode()
    if field == "type":
        return dtypes.as_dtype(value % _REFERENCE_OFFSET)
    if field == "shape":
        return TensorShape(read_shape(value))
    return read_tensor(value) if field == "tensor" else value


def read_attr(message: Any) -> Any:
    """Read an AttrValue."""
    field = message.WhichOneof("value")
    if field is None:
        raise ValueError("an attribute has no value, or a kind of value that is not supported")
    if field != "list":
        return _plain(field, getattr(message, field))
    if message.list.tensor:
        raise ValueError("an attribute is a list of tensors, which no op takes")
    return tuple(
        _plain(descriptor.name, item)
        for descriptor, items in message.list.ListFields()
        for item in items
    )
