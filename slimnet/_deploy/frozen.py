"""The one form of a graph that every exporter reads."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._base.shapes import Sizes
from slimnet._deploy.affine import with_affine_maps_folded
from slimnet._deploy.constants import FIXED, variable_of
from slimnet._deploy.interface import Interface
from slimnet._deploy.naming import distinct, plain_name
from slimnet._deploy.open_sizes import SizeTracker
from slimnet._deploy.simplifying import Simplifier
from slimnet._graph.graph import Graph
from slimnet._graph.op_def import ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._network.copying import GraphCopy
from slimnet._network.inference import BATCH_NORM, for_inference
from slimnet._network.network import Network
from slimnet._ops import sources
from slimnet._ops.control import is_pivot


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
    simplifier = Simplifier(values, trainable)
    with Graph().as_default():
        copies = simplifier.copies = {
            x: sources.placeholder(x.dtype, given, plain_name(x).replace(":", "_"))
            for x, given in zip(inputs, sizes, strict=True)
        }
        for op in _needed(outputs, inputs):
            for old, new in simplifier.simplified(op).items():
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
