"""An ONNX file as plain data, and back."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._base.limits import MAX_MESSAGE_BYTES, MAX_RANK
from slimnet._base.shapes import Sizes
from slimnet._formats.atomic import PathLike
from slimnet._formats.bounded import read_bounded
from slimnet._formats.onnx_messages import (
    ATTRIBUTE_FIELDS,
    ELEMENT_NUMBERS,
    ELEMENT_TYPES,
    messages,
)
from slimnet._formats.protobuf import decoding

LSTM_GATES = [0, 3, 2, 1]
"""Reorders our gates i, j, f, o as ONNX's i, o, f, j, and back."""

_IR_VERSION = 8
_PLAIN_OPSET = 13
_EXTERNAL = 1
_DESCRIPTIONS = ("doc_string", "domain", "model_version", "graph.name", "graph.doc_string")
_DATA_FIELDS = {
    "float32": "float_data", "float64": "double_data", "int64": "int64_data",
    "uint32": "uint64_data", "uint64": "uint64_data",
}  # fmt: skip


class Node(NamedTuple):
    """An op. An optional input or output that is left out has an empty name.

    An attribute is a number, a text, an array, a tuple, a `Block`, or None if of another kind.
    """

    type: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attrs: Mapping[str, Any]
    name: str = ""
    notes: Mapping[str, str] = {}


@dataclass(frozen=True, eq=False)
class Block:
    """The body of a loop, or a branch. It may also read the tensors of the graphs around it."""

    nodes: Sequence[Node]
    weights: Mapping[str, Array]
    inputs: Sequence[str]
    outputs: Sequence[str]


class Declared(NamedTuple):
    """What a file says of a tensor. The type is None if NumPy has no such type.

    `labels` has the name of each axis, or an empty one.
    """

    dtype: np.dtype[Any] | None
    sizes: Sizes | None
    labels: tuple[str, ...] = ()


class OnnxFile(NamedTuple):
    """A graph. `inner` has what is declared of the tensors that are neither inputs nor outputs.

    `descriptions` has those of the fields in `_DESCRIPTIONS` that are set.
    """

    opset: int
    nodes: Sequence[Node]
    weights: Mapping[str, Array]
    inputs: Mapping[str, Declared]
    outputs: Mapping[str, Declared]
    inner: Mapping[str, Declared] = {}
    metadata: Mapping[str, str] = {}
    descriptions: Mapping[str, str] = {}


class _ArrayReader:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.unread: dict[Path, int] = {}

    def __call__(self, tensor: Any) -> Array:
        dtype, name = ELEMENT_TYPES.get(tensor.data_type), tensor.name
        if dtype is None:
            raise ValueError(f"{name!r} has the element type {tensor.data_type}, which is not read")
        if len(tensor.dims) > MAX_RANK or min(tensor.dims, default=0) < 0:
            raise ValueError(f"{name!r} has the impossible shape {list(tensor.dims)[:33]}")
        count = math.prod(tensor.dims)
        if tensor.data_location == _EXTERNAL:
            flat = np.frombuffer(self._external(tensor, count * dtype.itemsize), dtype)
        elif raw := tensor.raw_data:
            flat = np.frombuffer(raw, dtype, len(raw) // dtype.itemsize)
        else:
            flat = np.array(getattr(tensor, _DATA_FIELDS.get(dtype.name, "int32_data")))
            # A half-precision number is stored as its bits.
            flat = flat.astype("uint16").view(dtype) if dtype == "float16" else flat.astype(dtype)
        if flat.size != count:
            raise ValueError(f"{name!r} has {flat.size} values for the shape {list(tensor.dims)}")
        return flat.reshape(tuple(tensor.dims))

    def _external(self, tensor: Any, n_bytes: int) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        path = Path(os.path.realpath(self.folder / location))
        if os.path.isabs(location) or not path.is_relative_to(self.folder):
            raise ValueError(f"its weights are said to lie outside its folder, at {location!r}")
        if not path.is_file():
            raise ValueError(f"its weights are in {location!r}, and no such file lies beside it")
        offset, size = int(entries.get("offset", 0)), path.stat().st_size
        if int(entries.get("length", n_bytes)) != n_bytes or not 0 <= offset <= size - n_bytes:
            raise ValueError(f"{location!r} is cut short, or does not hold {tensor.name!r}")
        self.unread[path] = self.unread.get(path, size) - n_bytes
        if self.unread[path] < -size:
            raise ValueError(f"its tensors claim far more bytes than {location!r} has")
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(n_bytes)


def _attribute(message: Any, read_array: _ArrayReader) -> Any:
    field = ATTRIBUTE_FIELDS.get(message.type)
    if field is None:
        return None
    value = getattr(message, field)
    if field == "t":
        return read_array(value)
    if field == "g":
        # Protobuf's parser bounds the depth of this recursion.
        return Block(
            [_node(node, read_array) for node in value.node],
            {tensor.name: read_array(tensor) for tensor in value.initializer},
            [info.name for info in value.input],
            [info.name for info in value.output],
        )
    # Ops that tf2onnx could not convert keep TensorFlow's attributes, which need not be text.
    if field == "s":
        return value.decode(errors="replace")
    if field == "strings":
        return tuple(item.decode(errors="replace") for item in value)
    return value if field in ("f", "i") else tuple(value)


def _node(message: Any, read_array: _ArrayReader) -> Node:
    domain = "" if message.domain in ("", "ai.onnx") else message.domain + "."
    return Node(
        domain + message.op_type,
        tuple(message.input),
        tuple(message.output),
        {item.name: _attribute(item, read_array) for item in message.attribute},
        message.name,
        {entry.key: entry.value for entry in message.metadata_props},
    )


def _declared(infos: Any) -> dict[str, Declared]:
    found = {}
    for info in infos:
        kind = info.type.tensor_type
        sizes = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in kind.shape.dim)
        found[info.name] = Declared(
            ELEMENT_TYPES.get(kind.elem_type),
            sizes if kind.HasField("shape") else None,
            tuple(dim.dim_param for dim in kind.shape.dim),
        )
    return found


def read_onnx_file(path: PathLike) -> OnnxFile:
    """Read a file and the weights beside it. A ValueError says what is wrong with them."""
    with decoding("it is cut short, or is no ONNX file"):
        model = messages().Model.FromString(read_bounded(path, MAX_MESSAGE_BYTES))
    # The opsets follow the graph, so a file that is cut between two fields lacks them.
    versions = [item.version for item in model.opset_import if item.domain in ("", "ai.onnx")]
    # A file of nothing but scikit-learn's ops may name no opset of the ordinary ones.
    versions += [_PLAIN_OPSET for item in model.opset_import if item.domain == "ai.onnx.ml"]
    if not versions or not model.graph.output:
        raise ValueError("it is cut short, or is no ONNX file: it lacks a graph or an opset")
    graph, read_array = model.graph, _ArrayReader(Path(os.path.realpath(Path(path).parent)))
    weights = {tensor.name: read_array(tensor) for tensor in graph.initializer}
    return OnnxFile(
        versions[0],
        [_node(node, read_array) for node in graph.node],
        weights,
        _declared(info for info in graph.input if info.name not in weights),
        _declared(graph.output),
        _declared(graph.value_info),
        {entry.key: entry.value for entry in model.metadata_props},
        {key: str(value) for key in _DESCRIPTIONS if (value := attrgetter(key)(model))},
    )


def _write_attribute(message: Any, value: Any) -> None:
    if isinstance(value, str):
        field, message.s = "s", value.encode()
    elif isinstance(value, float):
        field, message.f = "f", value
    elif isinstance(value, Sequence):
        field = "ints"
        message.ints.extend(value)
    else:
        field, message.i = "i", int(value)
    message.type = next(number for number, name in ATTRIBUTE_FIELDS.items() if name == field)


def serialized(file: OnnxFile) -> bytes:
    """Return the bytes of a file that holds its weights."""
    if sum(array.nbytes for array in file.weights.values()) > MAX_MESSAGE_BYTES - 2**24:
        raise ValueError("the weights exceed the 2 GB that an ONNX file can hold")
    model = messages().Model(ir_version=_IR_VERSION, producer_name="slimnet")
    model.opset_import.add(version=file.opset)
    graph = model.graph
    graph.name = "network"
    for key, text in file.metadata.items():
        model.metadata_props.add(key=key, value=text)
    for key in filter(file.descriptions.get, _DESCRIPTIONS):
        owner, text = graph if "." in key else model, file.descriptions[key]
        setattr(owner, key.removeprefix("graph."), int(text) if key == "model_version" else text)
    for node in file.nodes:
        message = graph.node.add(
            op_type=node.type, input=node.inputs, output=node.outputs, name=node.name
        )
        for name, value in node.attrs.items():
            _write_attribute(message.attribute.add(name=name), value)
    for name, array in file.weights.items():
        graph.initializer.add(
            name=name, dims=array.shape, data_type=ELEMENT_NUMBERS[array.dtype],
            raw_data=array.tobytes(),
        )  # fmt: skip
    for infos, ends in ((graph.input, file.inputs), (graph.output, file.outputs)):
        for name, (dtype, sizes, labels) in ends.items():
            kind = infos.add(name=name).type.tensor_type
            kind.elem_type = ELEMENT_NUMBERS[np.dtype(dtype)]
            if sizes is not None:
                kind.shape.SetInParent()
            for size, label in zip(sizes or (), chain(labels, repeat("")), strict=False):
                kind.shape.dim.add(
                    dim_value=size or None, dim_param=None if size else label or None
                )
    return bytes(model.SerializeToString())
