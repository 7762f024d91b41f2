"""Makes a network that can be trained and cut out of a file's graph of constants."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from slimnet._base import errors
from slimnet._base.dtypes import Array
from slimnet._base.shapes import TensorShape
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.importing.any_batch import for_any_batch
from slimnet._deploy.importing.imported import Imported
from slimnet._graph.graph import Graph
from slimnet._graph.operation import Operation, Tensor
from slimnet._network.copying import GraphCopy
from slimnet._network.network import Network
from slimnet._ops.families import Product
from slimnet._ops.state import VariableV2

_ARITHMETIC = ("AddV2", "Sub", "Mul", "RealDiv")


@contextmanager
def as_value_errors() -> Iterator[None]:
    """Report as ValueError whatever the contents of a file make an op's own checks raise."""
    try:
        yield
    except errors.OpError as error:
        raise ValueError(str(error)) from None
    except (TypeError, LookupError, ArithmeticError, AttributeError, NotImplementedError) as error:
        raise ValueError(f"its contents are malformed ({error!r:.300})") from None


def valid_name(text: str) -> str:
    """Return the nearest thing to a name from a file that an op can be called."""
    return re.sub(r"[^A-Za-z0-9_./-]", "_", text)[:200].strip("/-") or "unnamed"


def _weights(op: Operation) -> list[Tensor]:
    if op.type == "SequenceLSTM":
        return op.inputs[3:]
    is_layer = isinstance(op.definition, Product) or op.type == "GroupedConv2D"
    return op.inputs[1:2] if is_layer or op.type == "BiasAdd" else []


def _variables(frozen: Frozen) -> tuple[dict[Operation, str], set[Operation]]:
    """Return a name for each constant that becomes a variable, and those that are to be trained.

    A scale or a shift before the first layer belongs to the data, and stays as it is.
    """
    names: dict[Operation, str] = {}
    trained: set[Operation] = set()
    after_a_layer: set[Tensor] = set()
    for op in frozen.operations:
        weights = _weights(op)
        if weights or not after_a_layer.isdisjoint(op.inputs):
            after_a_layer.update(op.outputs)
        vectors = [
            x for x in op.inputs if op.type in _ARITHMETIC and (x.shape.num_elements() or 0) > 1
        ]
        for x in weights + vectors:
            if x.op.type != "Const" or not x.dtype.is_floating:
                continue
            name = re.sub(r"/scaled(_\d+)?$", "", x.op.name)
            if op.type == "BiasAdd" and (layer := op.inputs[0].op.inputs[1].op) in names:
                name = (names[layer].rpartition("/")[0] or names[layer]) + "/biases"
            names.setdefault(x.op, name)
            if op.outputs[0] in after_a_layer:
                trained.add(x.op)
    return names, trained


def with_variables(frozen: Frozen) -> Imported:
    """Return the network of a graph of one input and one output, for any batch size."""
    x = frozen.inputs[0]
    if not x.sizes or None in x.sizes[1:] or 0 in x.sizes or not x.dtype.is_floating:
        raise ValueError(
            f"a model takes a batch of floats of one shape, but the input is {x.dtype.name} of "
            f"shape {x.shape}; `input_shape` fixes open sizes"
        )
    frozen = for_any_batch(frozen)
    names, trained = _variables(frozen)
    taken = {op.name for op in frozen.operations if op not in names}
    values: dict[str, Array] = {}
    trainable = set()

    def rebuild(op: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if op not in names:
            return None
        name, y = names[op], op.outputs[0]
        while name in taken or name in values:
            name += "_"
        values[name] = op.attrs["value"]
        if op in trained:
            trainable.add(name)
        attrs: dict[str, Any] = {"dtype": y.dtype, "shape": TensorShape(y.sizes)}
        return [VariableV2.apply(name=name + "/", **attrs)]

    copy = GraphCopy(Graph())
    copy.add(frozen.operations, rebuild)
    ends = copy.tensors[frozen.inputs[0]], copy.tensors[frozen.outputs[0]]
    network = Network(*ends, frozenset(trainable))
    return Imported(network, values, (frozen.input_names[0], frozen.output_names[0]))
