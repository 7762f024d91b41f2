"""The one form of a graph that every exporter reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from slimnet._base import dtypes, shapes
from slimnet._base.dtypes import Array
from slimnet._base.shapes import Sizes
from slimnet._graph.graph import Graph
from slimnet._graph.op_def import OpDef, constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._network.inference import BATCH_NORM, DROPOUT, for_inference
from slimnet._network.network import Network
from slimnet._ops import arithmetic, shaping, sources
from slimnet._ops.families import Product, is_filled_with
from slimnet._rewrites.plan_graph import evaluate

# Up to this many spreads from zero, a mean can be folded into the shift at a cost of one digit.
_HARMLESS_MEAN = 10


@dataclass(frozen=True, eq=False)
class Frozen:
    """An inference graph of placeholders, constants and the ops that depend on the placeholders.

    It has no variable, control input, identity, dropout, batch norm or constant `cond`.
    ``BiasAdd`` only follows a `Product` that nothing else reads, which has also taken in the
    scales and shifts after it. All other additions are ``AddV2``. An op that only changes a shape
    with at most one open size is a ``Reshape`` by a constant, with -1 for that size.

    Attributes
    ----------
    inputs, outputs : tuple of Tensor
        An output can be an input, a constant or another output.
    input_names, output_names : tuple of str
        What a file should call them.
    """

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]

    @cached_property
    def operations(self) -> list[Operation]:
        """All of its ops, each after those that it reads."""
        return ancestors(tensor.op for tensor in (*self.inputs, *self.outputs))

    @cached_property
    def _readers(self) -> dict[Tensor, list[Operation | None]]:
        readers: dict[Tensor, list[Operation | None]] = {y: [None] for y in self.outputs}
        for op in self.operations:
            for tensor in op.inputs:
                readers.setdefault(tensor, []).append(op)
        return readers

    def is_read(self, tensor: Tensor) -> bool:
        """Tell whether a tensor is an output, or needed for one."""
        return tensor in self._readers

    def only_reader(self, tensor: Tensor) -> Operation | None:
        """Return the op that reads a tensor, if there is just one and the tensor is no output."""
        readers = self._readers.get(tensor, [])
        return readers[0] if len(readers) == 1 else None


def plain_name(tensor: Tensor) -> str:
    """Return a tensor's name without ``":0"``."""
    return tensor.name.removesuffix(":0")


def freeze(
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    values: Mapping[str, Array],
    input_sizes: Sequence[Sizes | None] | None = None,
) -> Frozen:
    """Return what computes `outputs` from `inputs`, in a new graph.

    `values` has the variables by name. `input_sizes` takes the place of the inputs' own shapes.
    """
    sizes = [x.sizes for x in inputs] if input_sizes is None else input_sizes
    keeps_shapes = all(shapes.compatible(x.sizes, s) for x, s in zip(inputs, sizes, strict=True))
    ops = ancestors([y.op for y in outputs if y not in inputs], stop_at=set(inputs), control=False)
    with Graph().as_default():
        copies = {
            x: sources.placeholder(x.dtype, given, plain_name(x).replace(":", "_"))
            for x, given in zip(inputs, sizes, strict=True)
        }
        for op in ops:
            for old, new in _simplified(op, copies, values).items():
                if keeps_shapes and old not in copies and new.op.type != "Const":
                    new.set_shape(old.sizes)
                copies.setdefault(old, new)
    if absent := [y.name for y in outputs if y not in copies]:
        raise ValueError(f"{absent[0]} has no value: it is in a branch of cond that is not taken")
    plain = Frozen(
        tuple(copies[x] for x in inputs),
        tuple(copies[y] for y in outputs),
        tuple(map(plain_name, inputs)),
        tuple(map(plain_name, outputs)),
    )
    return _with_affine_maps_folded(plain)


def freeze_network(
    network: Network, values: Mapping[str, Array], batch_size: int | None, names: tuple[str, str]
) -> Frozen:
    """Return a model's inference graph, with these names for its input and its output."""
    forward = for_inference(network)
    sizes = (batch_size, *(forward.input.sizes or ())[1:])
    frozen = freeze([forward.input], [forward.output], values, [sizes])
    return replace(frozen, input_names=names[:1], output_names=names[1:])


def constant(value: Any, dtype: dtypes.DType, name: str) -> Tensor:
    """Add a constant that shares the memory of `value` where it can."""
    return sources.Const.apply(name=name, value=np.asarray(value, dtype.numpy), dtype=dtype)


def _copy(op: Operation, inputs: Sequence[Tensor], definition: OpDef | None = None) -> Operation:
    attrs = {} if definition else op.attrs
    copy = (definition or op.definition).create(*inputs, name=op.name, **attrs)
    copy.origin = op.origin
    return copy


def _simplified(
    op: Operation, copies: Mapping[Tensor, Tensor], values: Mapping[str, Array]
) -> dict[Tensor, Tensor]:
    """Return the copy of each output that has a value, which those in a dead branch do not."""
    inputs = [copies[x] for x in op.inputs if x in copies]
    if op.type == "Merge" and len(inputs) == 1:
        index = [x in copies for x in op.inputs].index(True)
        return {op.outputs[0]: inputs[0], op.outputs[1]: constant(index, dtypes.int32, op.name)}
    if len(inputs) < len(op.inputs):
        return {}
    if op.type == "Switch":
        taken = constant_value(inputs[1])
        if taken is None:
            raise ValueError(op.explain("a cond on a value that is fed cannot be exported"))
        return {op.outputs[bool(taken)]: inputs[0]}
    if op.type == "VariableV2" and op.name in values:
        return {op.outputs[0]: constant(values[op.name], op.outputs[0].dtype, op.name)}
    return dict(zip(op.outputs, _outputs(op, inputs), strict=False))


def _outputs(op: Operation, inputs: list[Tensor]) -> Sequence[Tensor]:
    if isinstance(op.definition, sources.Identity) or op.type == "CheckNumerics":
        return inputs
    if op.type == DROPOUT and (not op.attrs["is_training"] or is_filled_with(inputs[1], 1)):
        return [constant(1, inputs[0].dtype, op.name)]
    if op.type == "Placeholder":
        raise ValueError(f"the outputs depend on the placeholder {op.name!r}, which is no input")
    if op.type == "VariableV2":
        raise ValueError(
            f"the variable {op.name!r} has no value; freeze the graph with "
            "graph_util.convert_variables_to_constants"
        )
    if op.definition.has_effects or (op.type == BATCH_NORM and op.attrs["is_training"]):
        raise ValueError(
            op.explain("an op that draws at random, writes or is in training cannot be exported")
        )
    if op.type == BATCH_NORM:
        return [_normalized(op, *inputs), *inputs[3:], *inputs[3:], inputs[4]]
    if op.type == "Mul":
        for x, factor in (inputs, inputs[::-1]):
            if factor.sizes == () and is_filled_with(factor, 1):
                return [x]
    is_addition = op.type in ("Add", "BiasAdd")
    return _folded(_copy(op, inputs, arithmetic.AddV2() if is_addition else None))


def _folded(op: Operation) -> Sequence[Tensor]:
    if op.type == "Const":
        return op.outputs
    y = op.outputs[0]
    if len(op.outputs) == 1 and (known := constant_value(y)) is not None:
        return [constant(known, y.dtype, op.name)]
    arrays = [constant_value(x) for x in op.inputs]
    has_formula = type(op.definition).compute is not OpDef.compute
    if has_formula and all(array is not None for array in arrays):
        return [
            constant(np.reshape(value, y.shape.as_list()), y.dtype, op.name)
            for value, y in zip(evaluate(np, op, arrays), op.outputs, strict=True)
        ]
    is_plain = y.sizes is not None and y.sizes.count(None) <= 1 and 0 not in y.sizes
    if isinstance(op.definition, shaping.Reshaping) and is_plain:
        x = op.inputs[0].op.inputs[0] if op.inputs[0].op.type == "Reshape" else op.inputs[0]
        if x.sizes == y.sizes:
            return [x]
        sizes = constant([size or -1 for size in y.sizes or ()], dtypes.int32, op.name + "/shape")
        return _copy(op, [x, sizes], shaping.Reshape()).outputs
    return op.outputs


def _normalized(op: Operation, x: Tensor, *vectors: Tensor) -> Tensor:
    arrays = [constant_value(vector) for vector in vectors]
    if any(array is None for array in arrays):
        raise ValueError(op.explain("its scale, offset and statistics must be constant"))
    scale, offset, mean, variance = (np.asarray(array, np.float64) for array in arrays)
    spread = np.sqrt(variance + op.attrs["epsilon"])
    if np.all(np.abs(mean) <= _HARMLESS_MEAN * spread):
        offset = offset - mean * scale / spread
    else:
        x = arithmetic.subtract(x, constant(mean, x.dtype, op.name + "/mean"), op.name)
    x = arithmetic.multiply(x, constant(scale / spread, x.dtype, op.name + "/scale"), op.name)
    return arithmetic.AddV2.apply(x, constant(offset, x.dtype, op.name + "/shift"), name=op.name)


def _affine_map(op: Operation, y: Tensor) -> tuple[Any, Any] | None:
    """Return the scale and the shift that `op` applies to each channel of `y`, if it does so."""
    if op.type not in ("AddV2", "Sub", "Mul", "RealDiv"):
        return None
    is_first = op.inputs[0] is y
    value = constant_value(op.inputs[is_first])
    if value is None or y.sizes is None or op.outputs[0].sizes != y.sizes:
        return None
    if any(size != 1 for size in value.shape[:-1]) or not np.isfinite(value).all():
        return None
    vector = value.ravel().astype(np.float64)
    if op.type == "RealDiv":
        return (1 / vector, 0) if is_first and vector.all() else None
    if op.type == "Sub":
        return (1, -vector) if is_first else (-1, vector)
    return (vector, 0) if op.type == "Mul" else (1, vector)


def _with_affine_maps_folded(frozen: Frozen) -> Frozen:
    copies: dict[Tensor, Tensor] = {}
    taken_in: set[Operation] = set()
    with Graph().as_default():
        for op in frozen.operations:
            if op in taken_in:
                continue
            inputs, outputs = [copies[x] for x in op.inputs], op.outputs
            is_layer = isinstance(op.definition, Product) and outputs[0].dtype.is_floating
            if is_layer and constant_value(op.inputs[1]) is not None:
                end, y = _with_epilogue(frozen, op, copies, taken_in)
                pairs = [(end, y)]
            else:
                pairs = list(zip(outputs, _copy(op, inputs).outputs, strict=True))
            for old, new in pairs:
                if old.sizes != new.sizes:
                    new.set_shape(old.sizes)
                copies[old] = new
    return replace(
        frozen,
        inputs=tuple(copies[x] for x in frozen.inputs),
        outputs=tuple(copies[y] for y in frozen.outputs),
    )


def _with_epilogue(
    frozen: Frozen, op: Operation, copies: dict[Tensor, Tensor], taken_in: set[Operation]
) -> tuple[Tensor, Tensor]:
    """Build a product with the maps that follow it; return the last of those, and its copy."""
    assert isinstance(op.definition, Product)
    end, weights, inputs = op.outputs[0], op.inputs[1], [copies[x] for x in op.inputs]
    width = (end.sizes or (0,))[-1] or 0
    scale, shift = np.ones(width), np.zeros(width)
    maps: list[Operation] = []
    while (reader := frozen.only_reader(end)) and (affine := _affine_map(reader, end)):
        # Scaling weights that other layers share would put a second copy of them in the file.
        if np.any(affine[0] != 1) and not frozen.only_reader(weights):
            break
        scale, shift = scale * affine[0], shift * affine[0] + affine[1]
        maps.append(reader)
        end = reader.outputs[0]
    taken_in.update(maps)
    if np.any(scale != 1):
        value: Any = constant_value(weights)
        is_depthwise = op.type == "DepthwiseConv2dNative"
        factor = scale.reshape(
            value.shape[2:] if is_depthwise else op.definition.per_output_channel(op)
        )
        inputs[1] = constant(value * factor, end.dtype, weights.op.name + "/scaled")
    y = _copy(op, inputs).outputs[0]
    if [step.type for step in maps] == ["AddV2"] and maps[0].inputs[1].sizes == (width,):
        # The steps of an unrolled loop must go on sharing their bias.
        bias = maps[0].inputs[1]
        if bias.op.type == "Const":
            if bias not in copies:
                copies[bias] = _copy(bias.op, []).outputs[0]
                taken_in.add(bias.op)
            return end, arithmetic.bias_add(y, copies[bias], name=end.op.name)
    if any(step.type in ("AddV2", "Sub") for step in maps):
        y = arithmetic.bias_add(y, constant(shift, y.dtype, op.name + "/bias"), name=end.op.name)
    return end, y
