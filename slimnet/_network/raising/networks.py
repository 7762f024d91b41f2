"""Gives a network, or any part of a graph, single ops in place of their spellings."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from slimnet._graph.graph import Graph
from slimnet._graph.traversal import ancestors, redirect
from slimnet._network.copying import GraphCopy
from slimnet._network.network import Network
from slimnet._network.raising.facts import Copies, Facts
from slimnet._network.raising.finding import FINDERS, find_matches
from slimnet._ops import sources

_BATCH_SIZES = 3, 7
# Open lengths in the two probes, and how much each further axis adds. They are far apart, so that
# whatever follows from one differs too. Later rows suit windows, patches, short tables and
# raw audio.
_LENGTHS = (5, 67, 2), (37, 67, 2), (64, 192, 32), (5, 11, 1), (2048, 6144, 32)


def _probe(network: Network, sizes: Sequence[int]) -> Copies:
    with Graph().as_default() as graph:
        fixed = {
            x: sources.placeholder(
                x.dtype, [n or sizes[axis] for axis, n in enumerate(x.sizes or ())], x.op.name + "/"
            )
            for x in network.inputs.values()
        }
    copy = GraphCopy(graph, fixed)
    copy.add(network.operations)
    return copy.tensors


def _probes(network: Network) -> Sequence[Copies]:
    rank = max(len(x.sizes or ()) for x in network.inputs.values())
    for *lengths, step in _LENGTHS:
        with suppress(ValueError):
            return [
                _probe(network, [batch_size, *range(length, length + step * rank, step)])
                for batch_size, length in zip(_BATCH_SIZES, lengths, strict=True)
            ]
    return ()


def raised_copy(facts: Facts, types: Collection[str]) -> GraphCopy | None:
    """Return a copy of some ops with single ones of these types; None if there are none to find."""
    matches = [match for match, _ in find_matches(facts, types)]
    if not matches:
        return None
    copy = GraphCopy(graph := Graph())
    copy.add(facts.operations)
    for match in matches:
        last, n_ops = match.outputs[-1].op, graph.version
        scope = last.name.rpartition("/")[0]
        with graph.as_default(), graph.name_scope(scope and scope + "/"):
            results = match.build(facts, copy.tensors.__getitem__)
        for op in graph.get_operations()[n_ops:]:
            op.origin, op.device = last.origin, last.device
        for y, new in zip(match.outputs, results, strict=True):
            old, copy.tensors[y] = copy.tensors[y], new
            new.set_shape(y.sizes)
            redirect(old, new)
    return copy


def _n_softmaxes(network: Network) -> int:
    return sum(op.type == "Softmax" for op in network.operations)


def raised(network: Network, *, keeps_widths: bool = False) -> Network:
    """Return a network with the same variables, and single ops for what it spells out.

    A GRU becomes one layer in place of none or of several, so it stays if it `keeps_widths`.
    """
    ends = [*network.outputs.values(), *network.penalties]
    read = [x for op in network.updates for x in op.inputs]
    facts = Facts(network.operations, ends + read, lambda: _probes(network))
    copy = raised_copy(facts, FINDERS.keys() - {"SequenceGRU"} if keeps_widths else FINDERS)
    if copy is None:
        return network
    result = replace(
        network,
        inputs={name: copy.tensors[x] for name, x in network.inputs.items()},
        outputs={name: copy.tensors[y] for name, y in network.outputs.items()},
        penalties=tuple(copy.tensors[x] for x in network.penalties),
        updates=tuple(copy.operations[op] for op in network.updates),
    )
    # Steps whose inputs come from their own earlier outputs, as one op, would wait for themselves.
    last = {copy.tensors[y].op for y in ends + read}
    if last.issubset(ancestors(last)) and result.variables.keys() == network.variables.keys():
        result = result.copied()
        # Attention is known by its softmax.
        has_more = _n_softmaxes(result) > _n_softmaxes(network)
        return raised(result, keeps_widths=keeps_widths) if has_more else result
    return network if keeps_widths else raised(network, keeps_widths=True)
