"""Sees a network's layers variable by variable.

A recurrent op takes one matrix, but cells and files keep its gates, or the rows for its input and
for its state, in variables of their own.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.op_def import constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._network.layers import Layer, is_move, layers_of, readers_of, source_of
from slimnet._network.network import Network
from slimnet._ops.families import known_sizes


class Piece(NamedTuple):
    """A layer with one variable for its weights, whose first row is `first` among the whole's."""

    layer: Layer
    first: int


def _first_rows(weights: Tensor) -> dict[Tensor, int]:
    """Return where the rows of each matrix start among those that are joined from them."""
    ops = sorted(ancestors([weights.op], control=False), key=lambda op: op.position)
    variables = [op.outputs[0] for op in ops if op.type == "VariableV2"]
    if any(x.shape.rank != 2 for x in variables):
        return {}
    # Each weight is tagged with its row and its variable, and goes through the same moves.
    tags: dict[Tensor, Array] = {}
    for index, x in enumerate(variables):
        rows = np.arange(known_sizes(x)[0], dtype=np.int32)
        tags[x] = np.broadcast_to((rows * len(variables) + index)[:, None], known_sizes(x))
    for op in (each for each in ops if any(x in tags for x in each.inputs)):
        inputs = [tags.get(x) if x.dtype.is_floating else constant_value(x) for x in op.inputs]
        if not is_move(op) or any(x is None for x in inputs):
            return {}
        found = op.definition.compute(np, op, *inputs)
        tags |= zip(op.outputs, found if isinstance(found, list) else [found], strict=True)
    rows, owners = np.divmod(tags[weights], len(variables))
    starts = np.arange(len(rows))[:, None] - rows
    own = {x: starts[owners == index] for index, x in enumerate(variables)}
    is_in_order = all(len(each) and not np.ptp(each) for each in own.values())
    return {x: int(each[0]) for x, each in own.items()} if is_in_order else {}


def pieces_of(layer: Layer) -> list[Piece]:
    """Return a layer, or one with no bias for each variable that its weights are joined from."""
    if layer.kind != "recurrent" or layer.data is None or layer.weights.op.type != "ConcatV2":
        return [Piece(layer, 0)]
    n_inputs, n_rows = layer.data.shape[-1], known_sizes(layer.weights)[0]
    return [
        Piece(
            layer._replace(
                data=None if first else layer.data, weights=x, bias=None, bias_variable=None,
            ),
            first,
        )
        for x, first in _first_rows(layer.weights).items()
        if first in (0, n_inputs) and first + known_sizes(x)[0] in (n_inputs, n_rows)
    ] or [Piece(layer, 0)]  # fmt: skip


def by_variable(network: Network) -> dict[str, list[Layer]]:
    """Return, by a variable's name, the layers and pieces of layers whose weights it is."""
    uses: dict[str, list[Layer]] = {}
    for layer, _ in chain.from_iterable(map(pieces_of, layers_of(network))):
        if name := source_of(layer.weights):
            uses.setdefault(name, []).append(layer)
    return uses


def only_weights(network: Network) -> set[str]:
    """Return the variables that nothing reads but layers, which all take them the same way."""
    readers = readers_of(network.outputs.values())

    def users(x: Tensor) -> Iterator[Operation | None]:
        for op in readers.get(x, ()):
            yield from chain.from_iterable(map(users, op.outputs)) if op and is_move(op) else [op]

    return {
        name
        for name, layers in by_variable(network).items()
        if len({(x.weights.sizes, x.reads) for x in layers}) == 1
        and set(users(network.variables[name])) <= {x.op for x in layers}
    }


def weight_variables(network: Network) -> dict[str, Layer]:
    """Return, by its name, each variable that is a layer's weights, with the first such layer."""
    return {name: layers[0] for name, layers in by_variable(network).items()}
