"""Collects a file's tensors and operators."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import Array, DType
from slimnet._deploy.constants import FIXED, marked_name
from slimnet._deploy.exporting.fused_layers import fused_layers
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.interface import End
from slimnet._deploy.naming import numbered, plain_name
from slimnet._formats.tflite import ABSENT, LiteOperator, LiteTensor, Signature, Subgraph
from slimnet._formats.tflite_schema import ACTIVATIONS
from slimnet._graph.op_def import constant_value, ranked, static
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.families import known_sizes

# The least version of these operators that the runtime has, or that has the options in use.
_VERSIONS = {"BROADCAST_TO": 2, "RESIZE_BILINEAR": 3, "RESIZE_NEAREST_NEIGHBOR": 3}
_MANY_EXAMPLES = 1009


def _type_name(dtype: np.dtype[Any]) -> str:
    return "float32" if dtype.kind == "f" else dtype.name


def _by_alias(
    names: Sequence[str], end: Callable[[str], End], indices: list[int]
) -> dict[str, int]:
    aliases = [end(name).alias or name for name in names]
    return dict(zip(aliases if len(set(aliases)) == len(names) else names, indices, strict=True))


class Writer:
    """The subgraph so far. Its shapes are those for one example, if the batch size is open.

    Attributes
    ----------
    fused : set of Operation
        The ops that an earlier operator has taken in.
    """

    def __init__(self, frozen: Frozen, is_stateful: bool) -> None:
        self.frozen, self.is_stateful = frozen, is_stateful
        self.subgraph = Subgraph()
        self.fused: set[Operation] = set()
        self._layers = fused_layers(frozen)
        self._indices: dict[Any, int] = {}
        self._for_one = frozen.at_batch_size(1)
        self.subgraph.inputs = list(map(self.index, frozen.inputs))

    def sizes(self, tensor: Tensor) -> tuple[int, ...]:
        """Return the shape that the file declares."""
        return known_sizes(self._for_one[tensor])

    def _add(self, tensor: LiteTensor) -> int:
        self.subgraph.tensors.append(tensor)
        return len(self.subgraph.tensors) - 1

    def scratch(self, dtype: DType, sizes: Sequence[int], name: str = "") -> int:
        """Add a tensor that stands for none of the graph's."""
        return self._add(LiteTensor(name, _type_name(dtype.numpy), tuple(sizes)))

    def constant(self, value: Any, name: str = "") -> int:
        """Store an array, or integers as int32, that no layer learns."""
        array = np.asarray(value, None if isinstance(value, np.ndarray) else np.int32)
        is_marked = self.frozen.knows_weights and array.dtype.kind == "f"
        return self._kept(array, marked_name(name, FIXED if is_marked else None), None)

    def stored(self, value: Array, like: Tensor) -> int:
        """Store what is made from a constant of the graph."""
        if not like.dtype.is_floating:
            return self.constant(np.asarray(value))
        variable = self.frozen.variable_of(like)
        # Layers that happen to have equal weights must not come back sharing them.
        owner = variable or (like if like.sizes else None)
        return self._kept(np.asarray(value), marked_name(like.op.name, variable), owner)

    def _kept(self, array: Array, name: str, owner: Any) -> int:
        key = array.dtype, array.shape, array.tobytes(), owner, name if array.ndim else ""
        if key not in self._indices:
            self._indices[key] = self._add(
                LiteTensor(name, _type_name(array.dtype), array.shape, array)
            )
        return self._indices[key]

    def index(self, tensor: Tensor | int) -> int:
        """Return the file's tensor for one of the graph's."""
        if isinstance(tensor, int):
            return tensor
        if tensor not in self._indices:
            if tensor.op.type == "Const":
                self._indices[tensor] = self.stored(tensor.op.attrs["value"], tensor)
            else:
                index = self.scratch(tensor.dtype, self.sizes(tensor), plain_name(tensor))
                self._indices[tensor] = index
                if None in ranked(tensor):
                    signature = tuple(-1 if size is None else size for size in ranked(tensor))
                    self.subgraph.tensors[index].signature = signature
        return self._indices[tensor]

    def weights(self, tensor: Tensor, arrange: Callable[[Any], Any], order: Sequence[int]) -> int:
        """Return a layer's weights, which are `arrange` of a tensor with its axes in this order."""
        value = constant_value(tensor)
        if value is not None:
            return self.stored(arrange(value).transpose(order), tensor)
        sizes, index = arrange(np.broadcast_to(0, self.sizes(tensor))).shape, self.index(tensor)
        if sizes != self.sizes(tensor):
            index = self._result("RESHAPE", [index, self.constant(sizes)], sizes)
        if list(order) == sorted(order):
            return index
        return self._result("TRANSPOSE", [index, self.constant(order)], [sizes[a] for a in order])

    def _result(
        self, kind: str, inputs: Sequence[Tensor | int], sizes: Sequence[int], **options: Any
    ) -> int:
        """Emit an operator that gives floats."""
        index = self.scratch(dtypes.float32, sizes)
        self.emit(kind, inputs, [index], **options)
        return index

    def operands(self, op: Operation) -> list[Tensor | int]:
        """Return an op's inputs, with sizes and axes as the int32 that every kernel takes."""
        operands: list[Tensor | int] = list(op.inputs)
        for place in op.definition.signature.static_indices(len(op.inputs)):
            x = op.inputs[place]
            if constant_value(x) is not None:
                operands[place] = self.constant(static(x))
            elif x.dtype is not dtypes.int32:
                operands[place] = self.scratch(dtypes.int32, self.sizes(x))
                self.emit("CAST", [x], [operands[place]])
        return operands

    def emit(
        self,
        kind: str,
        inputs: Sequence[Tensor | int],
        outputs: Sequence[Tensor | int],
        version: int = 1,
        **options: Any,
    ) -> None:
        """Add an operator."""
        ends = list(map(self.index, inputs)), list(map(self.index, outputs))
        self.subgraph.operators.append(
            LiteOperator(kind, *ends, options, _VERSIONS.get(kind, version))
        )

    def reshape(self, x: Tensor | int, y: Tensor, index: int | None = None) -> None:
        """Give `x` the shape of `y`, as `y` or as the tensor at `index`."""
        sizes = [-1 if size is None else size for size in ranked(y)]
        if sizes.count(-1) > 1 or (-1 in sizes and 0 in sizes):
            raise ValueError(y.op.explain("all its sizes but one must be known, and none be 0"))
        # A graph for just one example can often be resized too.
        is_single = isinstance(x, Tensor) and ranked(x)[:1] == ranked(y)[:1] == (1,)
        if is_single and min(sizes) > 0:
            sizes[0] = -1
        self.emit("RESHAPE", [x, self.constant(sizes)], [y if index is None else index])

    @cached_property
    def _for_many(self) -> dict[Tensor, Tensor]:
        try:
            return self.frozen.at_batch_size(_MANY_EXAMPLES)
        except ValueError:
            # A graph need not work for more than one example, though its input is open.
            return self._for_one

    def batch_axis(self, y: Tensor) -> int | None:
        """Return a tensor's only open axis, if that has an entry for each example."""
        if ranked(y).count(None) != 1:
            return None
        axis = ranked(y).index(None)
        sizes = self.sizes(y)[axis], known_sizes(self._for_many[y])[axis]
        return axis if sizes == (1, _MANY_EXAMPLES) else None

    def zero_for_each_example(self, axis: int, rank: int) -> int:
        """Return zeros of this rank, with the examples on one axis and size 1 on the others."""
        key = "zeros", axis, rank
        if key not in self._indices:
            x, batch_axis = next(iter(self.frozen.batch_axes.items()))
            ones, source = [1] * len(ranked(x)), self.index(x)
            if not x.dtype.is_floating:
                source = self._result("CAST", [x], self.sizes(x))
            bounds = [self.constant(numbers) for numbers in ([0] * len(ones), ones, ones)]
            corner = self._result(
                "STRIDED_SLICE", [source, *bounds], ones, end_mask=1 << batch_axis
            )
            sizes = self.constant([-1 if place == axis else 1 for place in range(rank)])
            column = self._result("RESHAPE", [corner, sizes], [1] * rank)
            self._indices[key] = self._result("ZEROS_LIKE", [column], [1] * rank)
        return self._indices[key]

    def with_bias(self, op: Operation) -> tuple[Tensor, int]:
        """Return where a product ends, which is after its bias if it has one, and that bias."""
        layer = self._layers[op]
        self.fused.add(layer.sums.op)
        return layer.sums, ABSENT if layer.bias is None else self.index(layer.bias)

    def emit_activated(
        self, kind: str, inputs: Sequence[Tensor | int], op: Operation, **options: Any
    ) -> None:
        """Add the operator of an op, its bias if it is a product, and its ReLU."""
        layer = self._layers[op]
        self.fused.add(layer.end.op)
        activation = ACTIVATIONS.index((layer.activation or "none").upper())
        self.emit(kind, inputs, [layer.end], activation=activation, **options)

    def finished(self) -> tuple[Subgraph, Signature]:
        """Add the outputs, and give each tensor a name of its own, which other tools go by."""
        frozen, subgraph = self.frozen, self.subgraph
        for y in frozen.outputs:
            index = self.index(y)
            if y.op.type == "Const" or index in subgraph.inputs + subgraph.outputs:
                # Each output needs a tensor of its own, to bear its name.
                signature = subgraph.tensors[index].signature
                index = self.scratch(y.dtype, self.sizes(y))
                subgraph.tensors[index].signature = signature
                self.reshape(y, y, index)
            subgraph.outputs.append(index)
        # The sizes for a fill are computed, though the fill may not read them.
        subgraph = subgraph.part_for(subgraph.outputs, ()).without_unused_tensors()
        interface, names = frozen.interface, (*frozen.input_names, *frozen.distinct_output_names)
        named = Signature(
            _by_alias(frozen.input_names, interface.input, subgraph.inputs),
            _by_alias(frozen.output_names, interface.output, subgraph.outputs),
        )
        ends = dict(zip(subgraph.inputs + subgraph.outputs, names, strict=True))
        uses = Counter(ends.values())
        for index, tensor in enumerate(subgraph.tensors):
            tensor.name = ends.get(index) or numbered(tensor.name or str(index), uses)
        return subgraph, named
