"""Teaches what a final argmax or top-k chooses among, since no gradient passes through a choice."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace

from slimnet._graph.op_def import constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors, descendants
from slimnet._model.losses.named import CrossEntropy
from slimnet._model.losses.probabilities import logits_behind, squashing_of
from slimnet._model.signature import Output, outputs_of
from slimnet._model.state import State
from slimnet._network.layers import layers_of
from slimnet._network.network import Network

_RANKINGS = "ArgMax", "ArgMin", "TopKV2"


def _chooses(op: Operation) -> bool:
    """Tell a ranking, or the confidence that goes with one."""
    squashing = op.type == "Max" and squashing_of(op.inputs[0])
    return op.type in _RANKINGS or bool(squashing and squashing.type == "Softmax")


def _class_axis(x: Tensor, reader: Operation) -> int | None:
    """Return the axis along which an op looks for the greatest, counted from the end."""
    axis = constant_value(reader.inputs[1]) if reader.type == "ArgMax" else None
    if axis is None:
        return -1 if reader.type == "TopKV2" else None
    return int(axis) % len(x.shape) - len(x.shape)


def _candidates(network: Network, choosing: list[Operation]) -> Iterator[tuple[Tensor, Output]]:
    """Yield the floats that some ops read from the layers, or raise if one could be no output."""
    computed = set(descendants((x.op for x in layers_of(network)), network.per_example))
    computed.difference_update(choosing)
    for op in choosing:
        for x in (each for each in op.inputs if each.dtype.is_floating and each.op in computed):
            (output,) = outputs_of(replace(network, outputs={"": x}), True).values()
            axis = _class_axis(x, op)
            if axis and not output.squashing and -axis <= len(output.shape):
                output = replace(output, loss=CrossEntropy(), class_axis=axis)
            yield x, output


def with_choices_open(state: State, targeted: Container[str]) -> State:
    """Return a state with more outputs, which count in place of those that are chosen from them."""
    network = state.network
    rankings = list(filter(_chooses, network.per_example))
    inner = ancestors([x.op for x in layers_of(network)], control=False) if rankings else []
    choosing = descendants(set(rankings).difference(inner), network.per_example)
    chosen = [name for name, y in network.outputs.items() if y.op in choosing]
    if not chosen or any(name in targeted for name in chosen):
        return state
    try:
        candidates = list(_candidates(network, choosing))
    except ValueError:
        # With the outputs muted, what has no row for each example would go untaught.
        return state
    tensors, outputs = dict(network.outputs), dict(state.outputs)
    known = {logits_behind(y) for name, y in tensors.items() if name not in chosen}
    for x, output in candidates:
        if logits_behind(x) not in known:
            known.add(logits_behind(x))
            tensors[x.name], outputs[x.name] = x, output
    if not known:
        return state
    outputs |= {name: replace(outputs[name], weight=0.0) for name in chosen}
    return replace(state, network=replace(network, outputs=tensors), outputs=outputs)
