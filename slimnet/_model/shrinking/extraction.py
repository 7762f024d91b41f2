"""Takes a model's network out of a graph that a user has built and trained by hand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from slimnet._base import dtypes
from slimnet._graph.graph import Graph, GraphKeys
from slimnet._graph.op_def import constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._network.copying import GraphCopy
from slimnet._network.inference import without_moving_averages
from slimnet._network.network import Network
from slimnet._ops import sources


def only_input(output: Tensor, fed: Mapping[Tensor, Any]) -> Tensor:
    """Return the one placeholder of examples that an output depends on."""
    found = [
        op.outputs[0]
        for op in ancestors([output.op], stop_at=fed)
        if op.type == "Placeholder"
        and op.outputs[0].sizes != ()
        and op.outputs[0].dtype.is_floating
    ]
    found = [x for x in found if x.sizes is not None] or found
    if len(found) != 1:
        names = [x.name for x in found]
        raise ValueError(f"{output.name} reads the placeholders {names}, so give `inputs`")
    return found[0]


class _AnyBatchCopy(GraphCopy):
    def restate_shape(self, old: Tensor, new: Tensor) -> None:
        if old.sizes and old.sizes != new.sizes:
            new.set_shape((None, *old.sizes[1:]))


def _untaken(ops: Sequence[Operation]) -> set[Tensor | Operation]:
    """Return the ops and tensors in those branches of a `cond` that constants rule out."""
    untaken: set[Tensor | Operation] = set()
    for op in ops:
        needs = any if op.type != "Merge" else all
        if needs(x in untaken for x in op.inputs) or not untaken.isdisjoint(op.control_inputs):
            untaken.update([op, *op.outputs])
        elif op.type == "Switch" and (value := constant_value(op.inputs[1])) is not None:
            untaken.add(op.outputs[not value])
    return untaken


def _without_constant_conds(network: Network) -> Network:
    untaken = _untaken(network.operations)

    def rebuild(op: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if op.type == "Switch" and not untaken.isdisjoint(op.outputs):
            return [sources.identity(inputs[0], op.name + "/")] * 2
        taken = [new for old, new in zip(op.inputs, inputs, strict=True) if old not in untaken]
        if op.type == "Merge" and len(taken) == 1:
            return [sources.identity(taken[0], op.name + "/"), sources.constant(0)]
        return None

    # Nothing reads the branches that were not taken any more, so the result leaves them out.
    return network.copied(rebuild)


def extracted(x: Tensor, y: Tensor, fed: Mapping[Tensor, Any]) -> Network:
    """Return the network from `x` to `y`, for any batch size, with the `fed` tensors constant.

    Boolean placeholders that are not fed are taken to mean "is training", and become True.
    """
    if not x.sizes or None in x.sizes[1:] or not x.dtype.is_floating:
        raise ValueError(f"the input must hold floats, with known sizes for one example: {x!r}")
    constants = dict(fed)
    for op in ancestors([y.op], stop_at={x, *fed}):
        if op.type.startswith("Placeholder") and op.outputs[0].dtype is dtypes.bool_:
            constants[op.outputs[0]] = True
        elif op.type == "Placeholder":
            raise ValueError(
                f"give the placeholder {op.name!r} its value for training in `feed_dict`"
            )
    ops = ancestors([y.op], stop_at={x, *constants})
    copy = _AnyBatchCopy(Graph())
    with copy.graph.as_default():
        for old, value in constants.items():
            name = old.op.name + "/"
            copy.tensors[old] = sources.constant(value, old.dtype, name=name)
        copy.tensors[x] = sources.placeholder(x.dtype, (None, *x.sizes[1:]), x.op.name + "/")
    copy.add(ops)
    trainable = y.graph.get_collection(GraphKeys.TRAINABLE_VARIABLES)
    network = Network(
        {"input": copy.tensors[x]},
        {"output": copy.tensors[y]},
        frozenset(v.op.name for v in trainable),
    )
    return without_moving_averages(_without_constant_conds(network))
