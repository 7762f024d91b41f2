"""Turns each head of a trained attention so that its columns come in the order of their use.

Only the products of queries with keys count, and of values with the weights that read them. So one
factor can take any invertible matrix, if the other takes its inverse. With the matrix from the
product's singular vectors, the first columns are the best approximation of their rank, and a place
that leaves every head takes from each what it needs least.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import dropwhile
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.op_def import constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._model.fitting.training import Training
from slimnet._model.predictor import Predictor
from slimnet._network.layers import (
    ADDITIONS,
    Layer,
    Readers,
    is_view,
    layers_of,
    own_variable,
    readers_of,
)
from slimnet._network.naming import is_within
from slimnet._network.network import Network
from slimnet._ops.attention import Attention
from slimnet._ops.families import known_sizes
from slimnet._ops.joining import SplitV
from slimnet._pruning.channels import FIXED, Channels

_N_EXAMPLES, _BATCH_SIZE = 256, 32
# A share of each column's mean square, which keeps a head of low rank invertible.
_RIDGE = 1e-3


class _Columns(NamedTuple):
    """Some neighbouring outputs of a dense layer, or its inputs.

    Attributes
    ----------
    biases : dict
        The variables that are added to them, each with their span in it.
    """

    layer: Layer
    span: slice
    biases: dict[str, slice]
    are_inputs: bool = False

    @property
    def variables(self) -> list[str]:
        return [self.layer.variable or "", *self.biases]

    def weights(self, values: Mapping[str, Array]) -> Array:
        """Return a view of their weights, with a column for each."""
        matrix = values[self.variables[0]].reshape(known_sizes(self.layer.weights))
        return (matrix if self.layer.writes != self.are_inputs else matrix.T)[:, self.span]

    def turn(self, values: Mapping[str, Array], matrices: Array) -> None:
        """Multiply each head by its matrix, in place."""
        biases = (values[name].reshape(1, -1)[:, span] for name, span in self.biases.items())
        for part in (self.weights(values), *biases):
            part[:] = (_by_head(part, len(matrices)) @ matrices).swapaxes(0, 1).reshape(part.shape)


class _Product(NamedTuple):
    """An attention's queries and keys, or its values and what reads its result."""

    op: Operation
    first: _Columns
    second: _Columns

    @property
    def variables(self) -> list[str]:
        return self.first.variables + self.second.variables

    @property
    def measured(self) -> Sequence[Tensor]:
        return self.op.outputs if self.second.are_inputs else self.op.inputs[:2]

    def squares(self, arrays: Sequence[Array]) -> Array:
        """Return the sums of products of each head's columns, in a batch of `measured`."""
        *others, last = arrays
        # A bias takes over the mean of the results. A softmax ignores that of the keys.
        last = last - last.mean(-2 if others else tuple(range(last.ndim - 1)), keepdims=True)
        return np.stack([_squares(x, self.op.attrs["num_heads"]) for x in (*others, last)])


def _by_head(x: Array, n_heads: int) -> Array:
    return x.reshape(-1, n_heads, x.shape[-1] // n_heads).swapaxes(0, 1).astype(float)


def _keeps_rows(op: Operation, width: int) -> bool:
    """Tell whether an op only moves whole runs of so many numbers."""
    order = constant_value(op.inputs[1]) if op.type == "Transpose" else None
    if order is None:
        return is_view(op)
    last_moved = max(np.flatnonzero(order != np.arange(len(order))), default=-1)
    return (op.inputs[0].shape[last_moved + 1 :].num_elements() or 1) % width == 0


def _bias_of(op: Operation, width: int, readers: Readers) -> tuple[str, Tensor] | None:
    """Return the variable that an op adds to each run of so many numbers, and what it adds to."""
    for x, bias in (op.inputs, op.inputs[::-1]) if op.type in ADDITIONS else ():
        sizes = tuple(dropwhile(lambda size: size == 1, bias.sizes or ()))
        fits = x.sizes and x.sizes[-len(sizes) :] == sizes and bias.shape.num_elements() == width
        if fits and (name := own_variable(bias, readers)):
            return name, x
    return None


def _source(x: Tensor, layers: Mapping[Operation, Layer], readers: Readers) -> _Columns | None:
    """Return the outputs that a tensor is, if they reach nothing else."""
    width = x.shape[-1] or 0
    span, biases = slice(0, width), dict[str, slice]()
    while len(readers[x]) == 1:
        op, is_aligned = x.op, x.shape[-1:].num_elements() == width
        if op in layers and is_aligned:
            return _Columns(layers[op], span, biases)
        if _keeps_rows(op, width):
            x = op.inputs[0]
        elif bias := _bias_of(op, width, readers):
            biases[bias[0]], x = span, bias[1]
        elif isinstance(op.definition, SplitV) and is_aligned:
            before, x = op.outputs[: op.outputs.index(x)], op.inputs[op.definition.value]
            if (x.shape[-1] or width) == width:
                return None
            first, width = sum(each.shape[-1] or 0 for each in before), x.shape[-1] or 0
            span = slice(first + span.start, first + span.stop)
        else:
            return None
    return None


def _reader(y: Tensor, layers: Mapping[Operation, Layer], readers: Readers) -> _Columns | None:
    """Return the inputs that a tensor is, if nothing else reads it."""
    width = y.shape[-1] or 0
    while len(readers[y]) == 1 and (op := readers[y][0]):
        if op in layers and layers[op].data is y and y.shape[-1] == width:
            return _Columns(layers[op], slice(None), {}, are_inputs=True)
        if not _keeps_rows(op, width):
            return None
        y = op.outputs[0]
    return None


def _products(network: Network, channels: Channels) -> Iterator[_Product]:
    """Yield those whose places can be cut, and whose factors are plain dense layers."""
    readers, analysed = readers_of(network.outputs.values()), channels.network.graph
    layers = {x.op: x for x in layers_of(network) if x.kind == "dense" and x.data is not None}
    for op in network.per_example:
        if not isinstance(op.definition, Attention) or op.outputs[0] not in readers:
            continue
        pairs = (op.inputs[0], op.inputs[1], _source), (op.inputs[2], op.outputs[0], _reader)
        for x, y, find in pairs:
            if np.all(channels.places(analysed.get_tensor_by_name(x.name), -1) != FIXED):
                first, second = _source(x, layers, readers), find(y, layers, readers)
                if first and second:
                    yield _Product(op, first, second)


def _squares(x: Array, n_heads: int) -> Array:
    heads = _by_head(x, n_heads)
    squares: Array = heads.swapaxes(1, 2) @ heads
    return squares


def _matrices(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """Return a matrix for each head of two factors, given the sums of their columns' products."""
    both, identity = np.stack([ours, theirs]), np.eye(ours.shape[-1])
    squares = np.diagonal(both, axis1=2, axis2=3)
    # A head with a dead column stays as it is.
    is_sound = (np.isfinite(squares) & (squares > 0)).all((0, 2))[:, None, None]
    first, second = np.linalg.cholesky(np.where(is_sound, both, identity) * (1 + _RIDGE * identity))
    left, singular, right = np.linalg.svd(first.swapaxes(1, 2) @ second)
    # The two keep the ratio of their sizes, on which a user's own optimizer may depend.
    sizes = [np.linalg.norm(x, axis=(1, 2), keepdims=True) for x in (first, second)]
    ratio, roots = np.sqrt(sizes[0] / sizes[1]), np.sqrt(singular[:, None])
    found = second @ right.swapaxes(1, 2) * (ratio / roots), first @ left / (ratio * roots)
    return np.where(is_sound, found[0], identity), np.where(is_sound, found[1], identity)


def best_bases(original: Predictor, channels: Channels, training: Training) -> dict[str, Array]:
    """Return new values that compute the same, for the heads that `channels` can narrow."""
    state, frozen = original.state, training.options.freeze
    trained = {name for name in state.network.trainable if not is_within(name, frozen)}
    products = [x for x in _products(original.network, channels) if trained.issuperset(x.variables)]
    if not products:
        return {}
    sums: list[Any] = [0] * len(products)
    for columns in training.examples.sample(_N_EXAMPLES, state.seed).chunks(_BATCH_SIZE):
        found = original.session.run([[*x.measured] for x in products], original.feeds(columns))
        sums = [total + x.squares(y) for total, x, y in zip(sums, products, found, strict=True)]

    values = {name: state.values[name].copy() for x in products for name in x.variables}
    for (_, first, second), (ours, *others) in zip(products, sums, strict=True):
        theirs = others[0] if others else _squares(second.weights(values), len(ours))
        for factor, matrices in zip((first, second), _matrices(ours, theirs), strict=True):
            factor.turn(values, matrices)
    return values
