"""A ``.tflite`` file as plain data. Reading checks every index and every size in it."""

from __future__ import annotations

import math
import struct
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._formats import flatbuffer
from slimnet._formats import tflite_schema as schema
from slimnet._formats.atomic import PathLike

ABSENT = -1
"""Stands for an optional input that an operator lacks."""

TRANSPOSE_CONV_BIAS = "custom 'Convolution2DTransposeBias'"
"""MediaPipe's operator, from the time before ``TRANSPOSE_CONV`` had a bias."""

_MAX_RANK = 8
_LAST_SHORT_CODE = 127
_SPARSE_ELEMENTS = 1 << 22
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

    @property
    def is_quantized(self) -> bool:
        """Whether its integers stand for floats. A bias of int32 goes by its layer's scales."""
        return self.quantization is not None and self.type in ("int8", "uint8", "int16")


@dataclass
class LiteOperator:
    """An operator, such as ``"CONV_2D"``, on the tensors at some indices."""

    type: str
    inputs: list[int]
    outputs: list[int]
    options: dict[str, Any] = field(default_factory=dict)
    version: int = 1
    intermediates: list[int] = field(default_factory=list)


@dataclass
class Subgraph:
    """Operators in the order in which they run. `metadata` is written for the file, not read."""

    tensors: list[LiteTensor] = field(default_factory=list)
    operators: list[LiteOperator] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    metadata: dict[str, bytes] = field(default_factory=dict)

    def part_for(self, outputs: Iterable[int], given: Container[int]) -> Subgraph:
        """Return it with only the operators that compute some tensors from others."""
        wanted = {index for index in outputs if index not in given}
        kept: list[LiteOperator] = []
        for operator in reversed(self.operators):
            if not wanted.isdisjoint(operator.outputs):
                kept.append(operator)
                wanted.update(index for index in operator.inputs if index not in given)
        return replace(self, operators=kept[::-1])

    def without_unused_tensors(self) -> Subgraph:
        """Return it with the other tensors numbered anew."""
        used = {*self.inputs, *self.outputs}.union(
            *(op.inputs + op.outputs + op.intermediates for op in self.operators)
        )
        numbers = {old: new for new, old in enumerate(sorted(used - {ABSENT}))}

        def renumbered(indices: list[int]) -> list[int]:
            return [numbers.get(index, ABSENT) for index in indices]

        operators = [
            replace(op, inputs=renumbered(op.inputs), outputs=renumbered(op.outputs))
            for op in self.operators
        ]
        for op in operators:
            op.intermediates = renumbered(op.intermediates)
        tensors = [self.tensors[index] for index in numbers]
        return Subgraph(tensors, operators, renumbered(self.inputs), renumbered(self.outputs))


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
    subgraphs, sparse = [], _SparseReader(reader, len(data))
    for fields in model["subgraphs"]:
        tensors = [_tensor(tensor, buffers, sparse) for tensor in fields["tensors"]]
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


def _transposed_window(data: bytes) -> dict[str, Any]:
    """Read the C structure that MediaPipe stores, as the options of ``TRANSPOSE_CONV``."""
    if len(data) < 12:
        raise ValueError(f"the options of a {TRANSPOSE_CONV_BIAS} are cut short")
    padding, columns, rows = struct.unpack_from("<3i", data)
    return {"padding": padding - 1, "stride_w": columns, "stride_h": rows}


def _operator(reader: flatbuffer.Reader, fields: dict[str, Any], types: list[str]) -> LiteOperator:
    kind = item(types, fields["opcode_index"], "operator code")
    number, declaration = schema.OPTIONS.get(kind, (0, ""))
    if number and fields["options_type"] not in (0, number):
        raise ValueError(f"a {kind} has the options of another operator")
    is_present = number and fields["options_type"]
    options = reader.table(declaration, fields["options"] if is_present else None)
    if kind == TRANSPOSE_CONV_BIAS:
        options = _transposed_window(bytes(fields["custom_options"]))
    return LiteOperator(kind, fields["inputs"], fields["outputs"], options)


class _SparseReader:
    """Fills in the zeros of sparse weights, within what the size of the file justifies."""

    def __init__(self, reader: flatbuffer.Reader, n_bytes: int) -> None:
        self._reader, self._allowance = reader, _SPARSE_ELEMENTS + 16 * n_bytes

    def _vector(self, level: dict[str, Any], name: str) -> Array:
        declaration = item(schema.INDEX_VECTORS, level[f"{name}_type"], "type of index")
        return np.array(self._reader.table(declaration, level[name]).get("values", ()), np.int64)

    def _places(self, levels: list[dict[str, Any]], sizes: list[int]) -> Array:
        """Return where each stored number lies, in an array that has an axis for each level."""
        places = np.zeros(1, np.int64)
        for level, size in zip(levels, sizes, strict=True):
            if not level["is_compressed"]:
                places = (places[:, None] * size + np.arange(size)).ravel()
                continue
            counts = np.diff(self._vector(level, "segments"))
            indices = self._vector(level, "indices")
            fits = len(counts) == len(places) and counts.sum() == len(indices) <= len(places) * size
            if not fits or np.any(counts < 0) or np.any((indices < 0) | (indices >= size)):
                raise ValueError("its indices do not fit")
            places = places.repeat(counts) * size + indices
        return places

    def dense(
        self, tensor: LiteTensor, sparsity: dict[str, Any], content: Any, dtype: Any
    ) -> Array:
        """Return a tensor's value. The axes of its blocks, if it has any, follow its own."""
        order, levels, rank = sparsity["order"], sparsity["levels"], len(tensor.shape)
        owners = [*range(rank), *sparsity["block_axes"]]
        self._allowance -= math.prod(tensor.shape)
        try:
            if self._allowance < 0:
                raise ValueError("its weights are far larger than the file")
            if sorted(order) != list(range(len(owners))) or len(owners) > 2 * rank:
                raise ValueError("its axes are in no order")
            sizes = [
                *tensor.shape,
                *(levels[order.index(a)]["size"] for a in range(rank, len(owners))),
            ]
            for owner, block in zip(owners[rank:], sizes[rank:], strict=True):
                if not 0 <= owner < rank or block < 1 or sizes[owner] % block:
                    raise ValueError("its blocks do not fit")
                sizes[owner] //= block
            stored = np.zeros([sizes[axis] for axis in order], dtype)
            places, values = self._places(levels, list(stored.shape)), np.frombuffer(content, dtype)
            if len(places) != len(values):
                raise ValueError(f"it has {len(values)} values for {len(places)} places")
        except (ValueError, IndexError) as error:
            raise ValueError(f"the sparse tensor {tensor.name!r} is damaged: {error}") from None
        stored.flat[places] = values
        by_owner = sorted(range(len(owners)), key=owners.__getitem__)
        return stored.transpose([order.index(axis) for axis in by_owner]).reshape(tensor.shape)


def _tensor(fields: dict[str, Any], buffers: list[Any], sparse: _SparseReader) -> LiteTensor:
    name, shape, signature = fields["name"], tuple(fields["shape"]), fields["shape_signature"]
    kind = item(schema.TYPES, fields["type"], "tensor type")
    if len(shape) > _MAX_RANK or min(shape, default=0) < 0 or len(signature) not in (0, len(shape)):
        raise ValueError(f"the tensor {name!r} has the shape {list(shape)!s:.100}")
    tensor = LiteTensor(name, kind, shape, None, bool(fields["is_variable"]), tuple(signature))
    quantization = fields["quantization"] or {"scale": [], "details_type": 0}
    if fields["external_buffer"] or quantization["details_type"]:
        raise ValueError(
            f"the tensor {name!r} is quantized by blocks or in another file, which is not supported"
        )
    if quantization["scale"]:
        parts = (quantization[key] for key in _QUANTIZATION_FIELDS)
        tensor.quantization = Quantization(*parts)
    content = item(buffers, fields["buffer"], "buffer") if fields["buffer"] else b""
    if len(content) or 0 in shape or fields["sparsity"]:
        if kind not in _READABLE_TYPES:
            raise ValueError(f"the tensor {name!r} holds {kind}, which is not supported")
        dtype = np.dtype("uint8" if kind == "bool" else kind).newbyteorder("<")
        if fields["sparsity"]:
            tensor.value = sparse.dense(tensor, fields["sparsity"], content, dtype)
            return tensor
        if len(content) != math.prod(shape) * dtype.itemsize:
            raise ValueError(
                f"the {kind} tensor {name!r} of shape {shape} has {len(content)} bytes"
            )
        tensor.value = np.frombuffer(content, dtype).reshape(shape)
    return tensor


def encode(subgraph: Subgraph, signature: Signature, key: str = "") -> bytes:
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
            "intermediates": operator.intermediates or None,
            "options_type": number,
            "options": flatbuffer.Table(declaration, operator.options) if number else None,
        })  # fmt: skip
    ends = {
        end: [{"name": name, "index": index} for name, index in named.items()]
        for end, named in signature._asdict().items()
    }
    metadata = [
        {"name": name, "buffer": buffers.setdefault(content, len(buffers))}
        for name, content in subgraph.metadata.items()
    ]
    ports = {"inputs": subgraph.inputs, "outputs": subgraph.outputs}
    model = {
        "version": schema.VERSION,
        # The builder works backwards, so the weights come last and the structure stays together.
        "buffers": [{"data": content or None} for content in buffers],
        "operator_codes": [
            {"short_code": min(code, _LAST_SHORT_CODE), "code": code, "version": version}
            for code, version in codes
        ],
        "subgraphs": [ports | {"tensors": tensors, "operators": operators}],
        "description": "slimnet",
        "metadata": metadata or None,
        "signatures": [{"key": key or "serving_default", **ends}],
    }
    return flatbuffer.encode(schema.TABLES, "Model", model, schema.IDENTIFIER)
