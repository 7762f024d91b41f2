"""Makes a network that can be trained and cut out of a file's graph of constants."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._base import errors
from slimnet._base.collector import collector_paused
from slimnet._base.dtypes import Array
from slimnet._base.shapes import TensorShape
from slimnet._deploy.constants import constant, is_uniform, variable_of
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.importing.any_batch import for_any_batch
from slimnet._deploy.importing.imported import Batching, Imported
from slimnet._deploy.importing.raising import raised
from slimnet._deploy.importing.weights import Use, Weights, find_weights
from slimnet._graph.graph import Graph
from slimnet._graph.operation import Operation, Tensor
from slimnet._network.network import Network
from slimnet._network.raising import networks
from slimnet._ops import shaping
from slimnet._ops.state import VariableV2


@contextmanager
def as_value_errors() -> Iterator[None]:
    """Report as ValueError whatever the contents of a file make an op's own checks raise."""
    try:
        yield
    except errors.OpError as error:
        raise ValueError(str(error)) from None
    except (TypeError, LookupError, ArithmeticError, AttributeError, NotImplementedError) as error:
        raise ValueError(f"its contents are malformed ({error!r:.300})") from None


class _Variables:
    """Makes the operands of a graph's ops in the default graph, each on its first use."""

    def __init__(self, found: Mapping[Use, Weights]) -> None:
        self.found = found
        self.values: dict[str, Array] = {}
        self.trainable: set[str] = set()
        self._made: dict[Hashable, Tensor] = {}

    def _name(self, weights: Weights, op: Operation) -> str:
        name = variable_of(weights.source) or re.sub(r"/scaled(_\d+)?$", "", weights.source.op.name)
        layer = self.found.get((op.inputs[0].op, 1)) if op.type == "BiasAdd" else None
        if layer is None:
            return name
        owner = self._made[layer].op.name
        scope = owner.rpartition("/")[0] or owner
        is_named = (
            variable_of(weights.source) and name.rpartition("/")[0] == owner.rpartition("/")[0]
        )
        return name if is_named else f"{scope}/biases"

    def operand(self, op: Operation, slot: int) -> Tensor:
        """Return what stands for a constant of floats."""
        x, weights = op.inputs[slot], self.found.get((op, slot))
        value = x.op.attrs["value"]
        if weights is None:
            # Zeros that several layers happen to share would tie their channels together.
            key = (x, op) if value.size > 1 and is_uniform(value) else x
            if key not in self._made:
                self._made[key] = constant(value, x.dtype, x.op.name)
            return self._made[key]
        stored = weights.source.op.attrs["value"]
        if weights not in self._made:
            attrs: dict[str, Any] = {"dtype": x.dtype, "shape": TensorShape(stored.shape)}
            made = self._made[weights] = VariableV2.apply(name=self._name(weights, op), **attrs)
            self.values[made.op.name] = stored
            if weights.is_trained:
                self.trainable.add(made.op.name)
        if weights.source is x or np.array_equal(stored, value):
            return self._made[weights]
        return shaping.transpose(self._made[weights], [1, 0])


def with_variables(frozen: Frozen) -> Imported:
    """Return the network of a graph for any batch size. Every reader ends here."""
    operations = frozen.operations
    variables = _Variables(find_weights(operations))
    kept = [op for op in operations if op.type != "Const" or not op.outputs[0].dtype.is_floating]
    copies: dict[Tensor, Tensor] = {}
    with collector_paused(), Graph().as_default() as graph:
        for op in kept:
            graph.unique_name(op.name)
        for op in kept:
            inputs = [
                copies[x] if x in copies else variables.operand(op, slot)
                for slot, x in enumerate(op.inputs)
            ]
            copy = graph.add_op(op.definition, op.name, inputs, dict(op.attrs))
            for old, new in zip(op.outputs, copy.outputs, strict=True):
                new.set_shape(old.sizes)
                copies[old] = new
    fed = {name: copies[x] for name, x in zip(frozen.input_names, frozen.inputs, strict=True)}
    outputs = {name: copies[y] for name, y in zip(frozen.output_names, frozen.outputs, strict=True)}
    network = Network(fed, outputs, frozenset(variables.trainable))
    return Imported(networks.raised(network), variables.values, frozen.interface)


def imported_network(frozen: Frozen, batching: Batching) -> Imported:
    """Return the network of a graph in TensorFlow's ops, which may be for one batch size."""
    for name, x in zip(frozen.input_names, frozen.inputs, strict=True):
        if 0 in (x.sizes or ()) or x.dtype.numpy.kind not in "fiub":
            raise ValueError(
                f"a model takes numbers, but its input {name!r:.200} is {x.dtype.name} of shape "
                f"{x.shape}"
            )
    if all(y.op.type == "Const" for y in frozen.outputs):
        raise ValueError("its output does not depend on its input")
    inputs = {
        name: frozen.interface.input(name)._replace(batch_axis=axis)
        for name, axis in batching.axes.items()
    }
    frozen = replace(frozen, interface=replace(frozen.interface, inputs=inputs))
    return with_variables(for_any_batch(raised(frozen), batching.size))
