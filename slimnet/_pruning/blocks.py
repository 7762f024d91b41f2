"""Residual blocks: branches that are added to what they read, and so can go whole."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._network.layers import Layer, Readers, layers_of, moved_from, readers_of
from slimnet._network.network import Network
from slimnet._ops import sources


class Block(NamedTuple):
    """``shortcut + branch``, where the branch is computed from the shortcut.

    Attributes
    ----------
    op : Operation
        The sum.
    inner : frozenset of Operation
        All that serves only the branch, its variables included.
    layers : tuple of Layer
        Those among `inner`.
    """

    op: Operation
    shortcut: Tensor
    branch: Tensor
    inner: frozenset[Operation]
    layers: tuple[Layer, ...]


def _serving_only(
    branches: Mapping[Operation | None, Tensor], readers: Readers, ends: Collection[Operation]
) -> frozenset[Operation]:
    """Return the ops that nothing would need if these sums did not read their branches."""
    inner: set[Operation] = set()
    pending = [branch.op for branch in branches.values()]
    while pending:
        each = pending.pop()
        is_needed = any(
            reader not in inner and branches.get(reader) is not y
            for y in each.outputs
            for reader in readers.get(y, ())
        )
        if not is_needed and each not in inner and each not in ends:
            inner.add(each)
            pending += [x.op for x in each.inputs]
    return frozenset(inner)


def serving_only(network: Network, blocks: Sequence[Block]) -> frozenset[Operation]:
    """Return the ops that go with some blocks: their own, and those that they alone share."""
    if len(blocks) < 2:
        return blocks[0].inner if blocks else frozenset()
    readers = readers_of(network.outputs.values(), with_shapes=True)
    ends = {x.op for x in network.inputs.values()}
    return _serving_only({block.op: block.branch for block in blocks}, readers, ends)


def residual_blocks(network: Network) -> list[Block]:
    """Return, in order, the innermost blocks whose weights are their own.

    Some layer must come before a block, so that a network never loses all that it has.
    """
    layers, readers = layers_of(network), readers_of(network.outputs.values(), with_shapes=True)
    places = {op: index for index, op in enumerate(network.per_example)}
    ends, sums = {x.op for x in network.inputs.values()}, set[Operation]()
    extras = [{*ancestors([op])} for op in (*(x.op for x in network.penalties), *network.updates)]
    blocks = []
    for op in network.per_example:
        if op.type not in ("Add", "AddV2") or any(x.op not in places for x in op.inputs):
            continue
        for shortcut, branch in (op.inputs, op.inputs[::-1]):
            is_earlier = places.get(moved_from(shortcut).op, -1) < places[branch.op]
            if not is_earlier or not shortcut.sizes or shortcut.sizes != op.outputs[0].sizes:
                continue
            inner = _serving_only({op: branch}, readers, ends)
            own = tuple(layer for layer in layers if layer.op in inner)
            weights = ancestors([layer.weights.op for layer in own], control=False)
            is_shared = any(x.weights.op not in inner for x in own) or any(
                x.type == "VariableV2" and x not in inner for x in weights
            )
            if not own or is_shared or not sums.isdisjoint(inner):
                continue
            earlier = {*ancestors([branch.op], control=False)}
            # A penalty goes with the block, so it must not also cover what comes after.
            others = set[Operation]().union(*(x for x in extras if not inner.isdisjoint(x)))
            if (
                moved_from(shortcut).op in earlier
                and any(layer.op in earlier - inner for layer in layers)
                and all(x in earlier for x in others if x.type == "VariableV2")
            ):
                blocks.append(Block(op, shortcut, branch, inner, own))
                sums.add(op)
    return blocks


def without_blocks(
    network: Network, blocks: Sequence[Block], going: Collection[Operation]
) -> Network:
    """Return a copy that lacks these blocks and what is `going` with them, by their names."""
    shortcuts = {block.op.name: block.op.inputs.index(block.shortcut) for block in blocks}
    gone = {op.name for op in going if op.type != "Const"}

    def stays(op: Operation) -> bool:
        return gone.isdisjoint(each.name for each in ancestors([op]))

    def bypassed(op: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if op.name not in shortcuts:
            return None
        return [sources.identity(inputs[shortcuts[op.name]], op.name + "/")]

    penalties = tuple(penalty for penalty in network.penalties if stays(penalty.op))
    network = replace(network, penalties=penalties, updates=tuple(filter(stays, network.updates)))
    # The first copy still has the branches in its graph, though nothing reads them.
    return network.copied(bypassed).copied()
