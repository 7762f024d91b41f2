"""The one form of a graph that every exporter reads."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from slimnet._base import dtypes, shapes
from slimnet._base.dtypes import Array
from slimnet._base.shapes import Sizes
from slimnet._deploy.affine import copy_op, with_affine_maps_folded
from slimnet._deploy.constants import FIXED, constant, variable_among, variable_of
from slimnet._deploy.interface import Interface
from slimnet._deploy.naming import distinct, plain_name
from slimnet._deploy.open_sizes import SizeTracker
from slimnet._graph.graph import Graph
from slimnet._graph.op_def import OpDef, constant_value, ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._network.copying import GraphCopy
from slimnet._network.inference import BATCH_NORM, DROPOUT, for_inference
from slimnet._network.network import Network
from slimnet._ops import arithmetic, shaping, sources
from slimnet._ops.control import is_pivot
from slimnet._ops.families import is_filled_with
from slimnet._rewrites.plan_graph import evaluate

# Up to this many spreads from zero, a mean can be folded into the shift at a cost of one digit.
_HARMLESS_MEAN = 10


@dataclass(frozen=True, eq=False)
class Frozen:
    """An inference graph of placeholders, constants and the ops that depend on the placeholders.

    It has no variable, control input, identity, dropout, batch norm or constant `cond`.
    ``BiasAdd`` only follows a product that nothing else reads, which has also taken in the
    scales and shifts after it. All other additions are ``AddV2``. An op that only changes a shape
    with at most one open size is a ``Reshape`` by a constant, with -1 for that size.

    Attributes
    ----------
    inputs, outputs : tuple of Tensor
        An output can be an input, a constant or another output.
    input_names, output_names : tuple of str
        What a file should call them.
    knows_weights : bool
        Whether it is made from a model, which tells its weights from its other constants.
    interface : Interface
        What else a file says of them.
    """

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    knows_weights: bool = False
    interface: Interface = field(default_factory=Interface)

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

    def with_ends(self, inputs: Iterable[Tensor], outputs: Iterable[Tensor]) -> Frozen:
        """Return a rewritten graph under this one's names and interface."""
        return replace(self, inputs=tuple(inputs), outputs=tuple(outputs))

    def refrozen(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        input_sizes: Sequence[Sizes | None] | None = None,
    ) -> Frozen:
        """As `with_ends`, but with that graph brought into this form again."""
        simpler = freeze(inputs, outputs, {}, input_sizes)
        return self.with_ends(simpler.inputs, simpler.outputs)

    def variable_of(self, x: Tensor) -> str | None:
        """Return what a file should say of a constant. No rewrite makes new weights."""
        return variable_of(x) or FIXED if self.knows_weights and x.dtype.is_floating else None

    @property
    def distinct_output_names(self) -> tuple[str, ...]:
        """`output_names`, for formats in which a state cannot go in and out under one name."""
        return tuple(distinct([*self.input_names, *self.output_names])[len(self.inputs) :])

    @property
    def batch_axes(self) -> dict[Tensor, int]:
        """The axis of each input that takes any number of examples."""
        axes = (self.interface.input(name).batch_axis for name in self.input_names)
        return {
            x: axis
            for x, axis in zip(self.inputs, axes, strict=True)
            if axis is not None and x.sizes and x.sizes[axis] is None
        }

    @cached_property
    def tracker(self) -> SizeTracker:
        """Tells how its open sizes are related."""
        return SizeTracker(self.batch_axes.items())

    def _sizes_at(self, batch_size: int) -> dict[Tensor, Sizes]:
        return {
            x: (*ranked(x)[:axis], batch_size, *ranked(x)[axis + 1 :])
            for x, axis in self.batch_axes.items()
        }

    def at_batch_size(self, batch_size: int) -> dict[Tensor, Tensor]:
        """Return a copy of each tensor, with this size for the inputs' open batch axes."""
        with Graph().as_default() as graph:
            given = {
                x: sources.placeholder(x.dtype, sizes, x.op.name + "/")
                for x, sizes in self._sizes_at(batch_size).items()
            }
        copy = GraphCopy(graph, given)
        copy.add(self.operations)
        return copy.tensors

    def for_one_example(self) -> Frozen:
        """Return the graph with a batch size of 1 where that is open."""
        sizes = self._sizes_at(1)
        return self.refrozen(
            self.inputs, self.outputs, [sizes.get(x, x.sizes) for x in self.inputs]
        )

    def readers_of(self, tensor: Tensor) -> Sequence[Operation | None]:
        """Return the ops that read a tensor, and None if it is an output."""
        return self._readers.get(tensor, ())

    def value_readers(self, tensor: Tensor) -> list[Operation | None]:
        """Return `readers_of`, without those that only take its shape."""
        return [op for op in self.readers_of(tensor) if not op or op.type != "Shape"]

    def is_read(self, tensor: Tensor) -> bool:
        """Tell whether a tensor is an output, or needed for one."""
        return tensor in self._readers

    def only_reader(self, tensor: Tensor) -> Operation | None:
        """Return the op that reads a tensor, if there is just one and the tensor is no output."""
        readers = self.readers_of(tensor)
        return readers[0] if len(readers) == 1 else None


def freeze(
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    values: Mapping[str, Array],
    input_sizes: Sequence[Sizes | None] | None = None,
    trainable: Container[str] | None = None,
) -> Frozen:
    """Return what computes `outputs` from `inputs`, in a new graph.

    `values` has the variables by name. `input_sizes` takes the place of the inputs' own shapes.
    Given the `trainable` variables, the constants tell which of them they are made from.
    """
    sizes = [x.sizes for x in inputs] if input_sizes is None else input_sizes
    keeps_shapes = all(shapes.compatible(x.sizes, s) for x, s in zip(inputs, sizes, strict=True))
    freezing = _Freezing(values, trainable)
    with Graph().as_default():
        copies = freezing.copies = {
            x: sources.placeholder(x.dtype, given, plain_name(x).replace(":", "_"))
            for x, given in zip(inputs, sizes, strict=True)
        }
        for op in _needed(outputs, inputs):
            for old, new in freezing.simplified(op).items():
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
        trainable is not None,
    )
    for op in plain.operations:
        if (op.definition.has_effects and op.type != "Placeholder") or op.type == BATCH_NORM:
            raise ValueError(
                op.explain(
                    "an op that draws at random, writes or is in training cannot be exported"
                )
            )
    return with_affine_maps_folded(plain)


def freeze_network(network: Network, values: Mapping[str, Array], keeps_open: bool) -> Frozen:
    """Return a model's inference graph, for any number of examples.

    Unless it `keeps_open` their sizes, they have those by which costs are counted.
    """
    forward = for_inference(network)
    sizes = [
        x.sizes if keeps_open else (None, *forward.example_shape(name))
        for name, x in forward.inputs.items()
    ]
    frozen = freeze(
        [*forward.inputs.values()], [*forward.outputs.values()], values, sizes, network.trainable
    )
    return replace(frozen, input_names=(*network.inputs,), output_names=(*network.outputs,))


def _needed(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Operation]:
    """Return the ops that give the outputs, and those that say which branch each is in."""
    given, ends = set(inputs), [y.op for y in outputs if y not in inputs]
    ops = ancestors(ends, given, control=False)
    while pivots := {x for op in ops for x in op.control_inputs if is_pivot(x)}.difference(ops):
        ops = ancestors([*ops, *pivots], given, control=False)
    return ops


class _Freezing:
    def __init__(self, values: Mapping[str, Array], trainable: Container[str] | None) -> None:
        self.values, self.trainable = values, trainable
        self.copies: dict[Tensor, Tensor] = {}
        self._folds: dict[Any, Sequence[Tensor]] = {}

    def simplified(self, op: Operation) -> dict[Tensor, Tensor]:
        """Return the copy of each output that has a value, which those in a dead branch do not."""
        copies = self.copies
        inputs = [copies[x] for x in op.inputs if x in copies]
        if any(is_pivot(x) and x.outputs[0] not in copies for x in op.control_inputs):
            return {}
        if op.type == "Merge" and len(inputs) == 1:
            index = constant([x in copies for x in op.inputs].index(True), dtypes.int32, op.name)
            return {op.outputs[0]: inputs[0], op.outputs[1]: index}
        if len(inputs) < len(op.inputs):
            return {}
        if op.type == "Switch":
            taken = constant_value(inputs[1])
            if taken is None:
                raise ValueError(op.explain("a cond on a value that is fed cannot be exported"))
            return {op.outputs[bool(taken)]: inputs[0]}
        is_variable = op.type == "VariableV2" and op.name in self.values
        if is_variable or op.type == "Const":
            y, value = op.outputs[0], self.values[op.name] if is_variable else op.attrs["value"]
            variable = variable_of(y)
            if self.trainable is not None:
                variable = op.name if op.name in self.trainable else FIXED
            return {y: constant(value, y.dtype, op.name, variable)}
        return dict(zip(op.outputs, self.outputs(op, inputs), strict=False))

    def outputs(self, op: Operation, inputs: list[Tensor]) -> Sequence[Tensor]:
        if isinstance(op.definition, sources.Identity) or op.type == "CheckNumerics":
            return inputs
        if op.type == DROPOUT and (not op.attrs["is_training"] or is_filled_with(inputs[1], 1)):
            return [constant(1, inputs[0].dtype, op.name)]
        if op.type == "Placeholder":
            raise ValueError(
                f"the outputs depend on the placeholder {op.name!r}, which is no input"
            )
        if op.type == "VariableV2":
            raise ValueError(
                f"the variable {op.name!r} has no value; freeze the graph with "
                "graph_util.convert_variables_to_constants"
            )
        if op.type == BATCH_NORM and not op.attrs["is_training"]:
            return [_normalized(op, *inputs), *inputs[3:], *inputs[3:], inputs[4]]
        if (plain := _without_effect(op, inputs)) is not None:
            return [plain]
        is_addition = op.type in ("Add", "BiasAdd")
        return self.folded(copy_op(op, inputs, arithmetic.AddV2() if is_addition else None))

    def folded(self, op: Operation) -> Sequence[Tensor]:
        y = op.outputs[0]
        if op.definition.has_effects:
            return op.outputs
        if len(op.outputs) == 1 and (known := constant_value(y)) is not None:
            return [constant(known, y.dtype, op.name)]
        arrays: list[Any] = [constant_value(x) for x in op.inputs]
        has_formula = type(op.definition).compute is not OpDef.compute
        if has_formula and all(array is not None for array in arrays):
            if _is_first_step(op, arrays):
                return op.outputs
            # Layers that rearrange the same weights in the same way go on sharing them.
            pairs = zip(op.inputs, arrays, strict=True)
            read = [x if x.dtype.is_floating else (a.shape, a.tobytes()) for x, a in pairs]
            key = op.type, repr(op.attrs), *read
            if key not in self._folds:
                variable = variable_among(op.inputs)
                if op.type in ("Fill", "OnesLike", "ZerosLike"):
                    variable = variable if variable and op.type == "Fill" else FIXED
                self._folds[key] = [
                    constant(np.reshape(value, y.shape.as_list()), y.dtype, op.name, variable)
                    for value, y in zip(evaluate(np, op, arrays), op.outputs, strict=True)
                ]
            return self._folds[key]
        if op.type == "Transpose" == op.inputs[0].op.type and (joined := _one_transpose(op)):
            return joined
        is_plain = y.sizes is not None and y.sizes.count(None) <= 1 and 0 not in y.sizes
        if isinstance(op.definition, shaping.Reshaping) and is_plain:
            x = op.inputs[0].op.inputs[0] if op.inputs[0].op.type == "Reshape" else op.inputs[0]
            if x.sizes == y.sizes:
                return [x]
            sizes = [size or -1 for size in y.sizes or ()]
            shape = constant(sizes, dtypes.int32, op.name + "/shape")
            return copy_op(op, [x, shape], shaping.Reshape()).outputs
        return op.outputs


def _one_transpose(op: Operation) -> list[Tensor]:
    """Join a transpose with the one before it, as at an end that has the examples elsewhere."""
    x, inner = op.inputs[0].op.inputs
    first, second = constant_value(inner), constant_value(op.inputs[1])
    if first is None or second is None:
        return []
    order = (first[second] % len(first)).tolist()
    return [x if order == sorted(order) else shaping.transpose(x, order, op.name)]


def _is_first_step(op: Operation, arrays: Sequence[Array]) -> bool:
    """Tell the product of a loop's first state, which must stay for its bias to stay shared."""
    return op.type == "MatMul" and op.outputs[0].dtype.is_floating and not arrays[0].any()


def _is_number(x: Tensor, number: float) -> bool:
    return x.sizes == () and not variable_of(x) and is_filled_with(x, number)


def _is_drawn(x: Tensor) -> bool:
    """Tell whether a tensor is random numbers from 0 up to 1."""
    while x.op.type == "AddV2" and _is_number(x.op.inputs[1], 0):
        x = x.op.inputs[0]
    return x.op.type == "RandomUniform"


def _without_effect(op: Operation, inputs: list[Tensor]) -> Tensor | None:
    """Return the output of an op that changes nothing, as in dropout at a rate of 0."""
    y, first = op.outputs[0], inputs[0] if inputs else op.outputs[0]
    if op.type in ("Mul", "RealDiv"):
        for x, factor in (inputs, inputs[::-1])[: 1 + (op.type == "Mul")]:
            if _is_number(factor, 1):
                return x
    if op.type in ("GreaterEqual", "Less") and _is_drawn(first):
        return (
            constant(True, y.dtype, op.name) if _is_number(inputs[1], op.type == "Less") else None
        )
    if op.type == "Floor" and first.op.type == "AddV2":
        for x, other in (first.op.inputs, first.op.inputs[::-1]):
            if _is_drawn(x) and _is_number(other, 1):
                return constant(1, y.dtype, op.name)
    if op.type == "SelectV2" and first.sizes == () and constant_value(first) is not None:
        chosen, other = inputs[1:] if constant_value(first) else inputs[:0:-1]
        return chosen if other.sizes == () else None
    if op.type == "Cast":
        source = first.op.inputs[0] if first.op.type == "Cast" else first
        is_kept = np.can_cast(source.dtype.numpy, first.dtype.numpy) and first.dtype.is_floating
        for x in (first, source)[: 1 + (is_kept and source.dtype.is_floating)]:
            if x.dtype is y.dtype:
                return x
    return None


def _normalized(op: Operation, x: Tensor, *vectors: Tensor) -> Tensor:
    arrays = [constant_value(vector) for vector in vectors]
    if any(array is None for array in arrays):
        raise ValueError(op.explain("its scale, offset and statistics must be constant"))
    scale, offset, mean, variance = (np.asarray(array, np.float64) for array in arrays)
    spread = np.sqrt(variance + op.attrs["epsilon"])
    if np.all(np.abs(mean) <= _HARMLESS_MEAN * spread):
        offset = offset - mean * scale / spread
    else:
        x = arithmetic.subtract(
            x, constant(mean, x.dtype, op.name + "/mean", variable_of(vectors[2])), op.name
        )
    factor = constant(scale / spread, x.dtype, op.name + "/scale", variable_of(vectors[0]))
    shift = constant(offset, x.dtype, op.name + "/shift", variable_of(vectors[1]))
    return arithmetic.AddV2.apply(arithmetic.multiply(x, factor, op.name), shift, name=op.name)
