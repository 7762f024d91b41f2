"""A ``.tflite`` file as plain data. Reading checks every index and every size in it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._formats import flatbuffer
from slimnet._formats import tflite_schema as schema
from slimnet._formats.atomic import PathLike

ABSENT = -1
"""Stands for an optional input that an operator lacks."""

_MAX_RANK = 8
_LAST_SHORT_CODE = 127
_QUANTIZATION_FIELDS = "scale", "zero_point", "axis"
_READABLE_TYPES = {*schema.TYPES} - {"string", "resource", "variant", "int4", "bfloat16"}


class Quantization(NamedTuple):
    """A number stands for ``scale * (number - zero_point)``: one pair, or one for each index."""

    scales: list[float]
    zero_points: list[int]
    axis: int


@dataclass
class LiteTensor:
    """A tensor. `signature` is its shape with -1 for open sizes, or empty if there are none."""

    name: str
    type: str
    shape: tuple[int, ...]
    value: Array | None = None
    is_variable: bool = False
    signature: tuple[int, ...] = ()
    quantization: Quantization | None = None


@dataclass
class LiteOperator:
    """An operator, such as ``"CONV_2D"``, on the tensors at some indices."""

    type: str
    inputs: list[int]
    outputs: list[int]
    options: dict[str, Any] = field(default_factory=dict)
    version: int = 1


@dataclass
class Subgraph:
    """Operators in the order in which they run."""

    tensors: list[LiteTensor] = field(default_factory=list)
    operators: list[LiteOperator] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)


class Signature(NamedTuple):
    """Names for the inputs and the outputs of the first subgraph."""

    inputs: dict[str, int]
    outputs: dict[str, int]


class LiteModel(NamedTuple):
    """The first subgraph is the model. The others are the bodies of its loops."""

    subgraphs: list[Subgraph]
    signatures: dict[str, Signature]
    n_bytes: int


def item(items: list[Any], index: int, what: str) -> Any:
    """Look up an index from a file."""
    if not 0 <= index < len(items):
        raise ValueError(f"it refers to {what} {index}, which does not exist or is not supported")
    return items[index]


def _check_identifier(data: bytes) -> None:
    if data[4:8] != schema.IDENTIFIER:
        raise ValueError("it is not a TensorFlow Lite model: it lacks the identifier TFL3")


def read(path: PathLike) -> LiteModel:
    """Decode a file. Its weights may exceed any limit, so only its start shows it to be none."""
    with open(path, "rb") as file:
        _check_identifier(file.peek(8))
        return decode(file.read())


def decode(data: bytes) -> LiteModel:
    """Read a file's bytes, or raise ValueError. The weights are views of `data`."""
    _check_identifier(data)
    reader = flatbuffer.Reader(data, schema.TABLES)
    model = reader.root("Model")
    if model["version"] != schema.VERSION:
        raise ValueError(f"its schema has version {model['version']}, not {schema.VERSION}")
    # Offsets of 0 and 1 mean that the data is inside the FlatBuffer, not after it.
    buffers = [
        reader.span(buffer["offset"], buffer["size"]) if buffer["offset"] > 1 else buffer["data"]
        for buffer in model["buffers"]
    ]
    types = [_operator_type(code) for code in model["operator_codes"]]
    subgraphs = []
    for fields in model["subgraphs"]:
        tensors = [_tensor(tensor, buffers) for tensor in fields["tensors"]]
        operators = [_operator(reader, operator, types) for operator in fields["operators"]]
        used = [*fields["inputs"], *fields["outputs"]]
        for operator in operators:
            used += [index for index in operator.inputs if index != ABSENT] + operator.outputs
        for index in used:
            item(tensors, index, "tensor")
        subgraphs.append(Subgraph(tensors, operators, fields["inputs"], fields["outputs"]))
    main = item(subgraphs, 0, "subgraph")
    signatures = {
        fields["key"]: Signature(*(_named(fields, main, end) for end in ("inputs", "outputs")))
        for fields in model["signatures"]
        if fields["subgraph"] == 0
    }
    return LiteModel(subgraphs, signatures, len(data))


def _named(signature: dict[str, Any], main: Subgraph, end: str) -> dict[str, int]:
    named = {entry["name"]: entry["index"] for entry in signature[end]}
    if not set(named.values()) <= set(getattr(main, end)):
        raise ValueError(f"its signature {signature['key']!r} has {end} that the model lacks")
    return named


def _operator_type(fields: dict[str, Any]) -> str:
    # Older files fill only the short field.
    code: int = max(fields["short_code"], fields["code"])
    name = schema.OPERATORS[code] if 0 <= code < len(schema.OPERATORS) else f"builtin {code}"
    return f"custom {fields['custom_code']!r:.80}" if name == "CUSTOM" else name


def _operator(reader: flatbuffer.Reader, fields: dict[str, Any], types: list[str]) -> LiteOperator:
    kind = item(types, fields["opcode_index"], "operator code")
    number, declaration = schema.OPTIONS.get(kind, (0, ""))
    if number and fields["options_type"] not in (0, number):
        raise ValueError(f"a {kind} has the options of another operator")
    is_present = number and fields["options_type"]
    options = reader.table(declaration, fields["options"] if is_present else None)
    return LiteOperator(kind, fields["inputs"], fields["outputs"], options)


def _tensor(fields: dict[str, Any], buffers: list[Any]) -> LiteTensor:
    name, shape, signature = fields["name"], tuple(fields["shape"]), fields["shape_signature"]
    kind = item(schema.TYPES, fields["type"], "tensor type")
    if len(shape) > _MAX_RANK or min(shape, default=0) < 0 or len(signature) not in (0, len(shape)):
        raise ValueError(f"the tensor {name!r} has the shape {list(shape)!s:.100}")
    tensor = LiteTensor(name, kind, shape, None, bool(fields["is_variable"]), tuple(signature))
    quantization = fields["quantization"] or {"scale": [], "details_type": 0}
    if fields["sparsity"] or fields["external_buffer"] or quantization["details_type"]:
        raise ValueError(
            f"the tensor {name!r} is sparse, quantized by blocks or in another file, which is "
            "not supported"
        )
    if quantization["scale"]:
        parts = (quantization[key] for key in _QUANTIZATION_FIELDS)
        tensor.quantization = Quantization(*parts)
    content = item(buffers, fields["buffer"], "buffer") if fields["buffer"] else b""
    if len(content) or 0 in shape:
        if kind not in _READABLE_TYPES:
            raise ValueError(f"the tensor {name!r} holds {kind}, which is not supported")
        dtype = np.dtype("uint8" if kind == "bool" else kind).newbyteorder("<")
        if len(content) != math.prod(shape) * dtype.itemsize:
            raise ValueError(
                f"the {kind} tensor {name!r} of shape {shape} has {len(content)} bytes"
            )
        tensor.value = np.frombuffer(content, dtype).reshape(shape)
    return tensor


def encode(subgraph: Subgraph, signature: Signature) -> bytes:
    """Write a file of one subgraph. Constants with equal bytes share a buffer."""
    buffers = {b"": 0}
    tensors = []
    for tensor in subgraph.tensors:
        little_endian = np.dtype(tensor.type).newbyteorder("<")
        content = b"" if tensor.value is None else tensor.value.astype(little_endian).tobytes()
        tensors.append({
            "shape": tensor.shape,
            "type": schema.TYPES.index(tensor.type),
            "buffer": buffers.setdefault(content, len(buffers)),
            "name": tensor.name or None,
            "quantization": tensor.quantization
            and dict(zip(_QUANTIZATION_FIELDS, tensor.quantization, strict=True)),
            "is_variable": tensor.is_variable,
            "shape_signature": tensor.signature or None,
        })  # fmt: skip
    codes: dict[tuple[int, int], int] = {}
    operators = []
    for operator in subgraph.operators:
        code = schema.OPERATORS.index(operator.type), operator.version
        number, declaration = schema.OPTIONS[operator.type] if operator.options else (0, "")
        operators.append({
            "opcode_index": codes.setdefault(code, len(codes)),
            "inputs": operator.inputs,
            "outputs": operator.outputs,
            "options_type": number,
            "options": flatbuffer.Table(declaration, operator.options) if number else None,
        })  # fmt: skip
    ends = {
        end: [{"name": name, "index": index} for name, index in named.items()]
        for end, named in signature._asdict().items()
    }
    model = {
        "version": schema.VERSION,
        # The builder works backwards, so the weights come last and the structure stays together.
        "buffers": [{"data": content or None} for content in buffers],
        "operator_codes": [
            {"short_code": min(code, _LAST_SHORT_CODE), "code": code, "version": version}
            for code, version in codes
        ],
        "subgraphs": [vars(subgraph) | {"tensors": tensors, "operators": operators}],
        "description": "slimnet",
        "signatures": [{"key": "serving_default", **ends}],
    }
    return flatbuffer.encode(schema.TABLES, "Model", model, schema.IDENTIFIER)
