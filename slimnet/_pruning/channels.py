"""One pass over a network that finds the groups of channels that can be cut."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._network.layers import is_derivative
from slimnet._network.naming import by_scope, first_use, is_within, unit_size
from slimnet._network.network import Network
from slimnet._ops.reductions import Reduction
from slimnet._ops.resize import Resizing
from slimnet._ops.shaping import Reshaping
from slimnet._pruning._union_find import FREE
from slimnet._pruning.blocks import Block, residual_blocks
from slimnet._pruning.flow import Ties

FIXED = -1
"""The group of an index that cannot be cut."""

# Why a channel is pinned. Higher numbers stand for the ops, in order, and the least is reported.
_OUTPUT, _INPUT, _KEPT, _FIRST_OP = range(4)
_REASONS = {
    _OUTPUT: "it is tied to the outputs",
    _INPUT: "it is tied to the input",
    _KEPT: "`keep` spares it, or a layer that it is tied to",
}


def _joined(parts: Iterable[Array]) -> Array:
    return np.concatenate([np.empty(0, np.intp), *parts])


def _only_sums(op: Operation) -> bool:
    return isinstance(op.definition, Reduction) or all(y.sizes == () for y in op.outputs)


def _turn_to_blame(op: Operation) -> int:
    """An op on images pins only pixels, so the reshape that made pixels of channels comes first."""
    if "strides" in op.attrs or isinstance(op.definition, Resizing):
        return 2
    return int(isinstance(op.definition, Reshaping))


class Channels:
    """The groups of a network: the sets of indices, in any tensors, that are cut together.

    Only a group that holds an output channel of some layer counts. Groups are numbered from 0.

    The columns of an attention form a grid, so each can have a second group, its *place*: the same
    column of every head. An index stays only if both of its groups do.

    Parameters
    ----------
    network : Network
    keep : iterable of str
        Scopes whose layers keep all their channels.
    is_exact : bool
        Whether a cut must equal zeros in the weights that read what it takes. If not, channels
        that an op mixes have groups too, after the others, then each residual block has one, and
        last each place.

    Attributes
    ----------
    layers : dict
        The layers under each name that users know.
    sites : list of Layer
        All of them.
    blocks : dict of Block
        By their groups.
    n_groups, n_exact : int
        How many groups there are, and how many of them can be cut exactly.
    """

    def __init__(self, network: Network, keep: Iterable[str] = (), is_exact: bool = True) -> None:
        self.network = network
        # The derivative of a mean holds the number of its terms, which no cut would mend.
        ties = Ties(is_exact or any(map(is_derivative, network.per_example)))
        self.layers = by_scope(network)
        self.sites = [layer for layers in self.layers.values() for layer in layers]
        spared = []
        for scope in keep:
            if not (names := [name for name in self.layers if is_within(name, [scope])]):
                raise ValueError(f"keep: {self._no_such_layer(scope)}")
            spared += names
        kept = {layer.op for name in spared for layer in self.layers[name]}
        self._walk(ties, spared)

        made = _joined(ties.elements(self.output_of(name), -1) for name in self.layers)
        roots, self._reasons = ties.sets.resolve()
        free_roots = np.unique(roots[made[self._reasons[made] == FREE]])
        is_mixed = np.isin(free_roots, roots[_joined(ties.mixed)])
        numbers = np.full(len(roots), FIXED, np.intp)
        numbers[free_roots[np.argsort(is_mixed, kind="stable")]] = np.arange(len(free_roots))
        self._groups, self._runs = numbers[roots], ties.runs
        blocks = [] if is_exact else residual_blocks(network)
        self.blocks: dict[int, Block] = dict(
            enumerate((x for x in blocks if kept.isdisjoint(x.inner)), len(free_roots))
        )
        self.n_groups = len(free_roots) + len(self.blocks)
        self.n_exact = int(np.count_nonzero(~is_mixed))
        self._places: dict[tuple[Tensor, int], Array] = {}
        if ties.places and not ties.is_exact:
            self._find_places(spared)

    def _find_places(self, spared: list[str]) -> None:
        """Give a group to each place that is free, by one more pass."""
        self._walk(ties := Ties(is_exact=False, by_place=True), spared)
        roots, reasons = ties.sets.resolve()
        firsts = _joined(ties.places)
        free_roots = np.unique(roots[firsts[reasons[firsts] == FREE]])
        numbers = np.full(len(roots), FIXED, np.intp)
        numbers[free_roots] = self.n_groups + np.arange(len(free_roots))
        self.n_groups += len(free_roots)
        for key, (start, size) in ties.runs.items():
            if np.any((places := numbers[roots[start : start + size]]) != FIXED):
                self._places[key] = places

    def _walk(self, ties: Ties, spared: list[str]) -> None:
        """Apply every op's rule, and then pin these layers."""
        network = self.network
        for ties.reason, ends in ((_OUTPUT, network.outputs), (_INPUT, network.inputs)):
            for tensor in ends.values():
                ties.pin(tensor)
        forward = set(ancestors([y.op for y in network.outputs.values()], control=False))
        per_example = set(network.per_example)
        for index, op in enumerate(network.operations):
            # A regularizer sums over whatever weights are left, so it need not hold on to them.
            reason = _FIRST_OP + _turn_to_blame(op) * len(network.operations) + index
            ties.reason = None if op not in forward and _only_sums(op) else reason
            op.definition.channels(op, ties)
            for form in op.definition.layer_forms(op) if op in per_example else ():
                # A product of two activations has no weights through which to silence a channel.
                is_product = form.reads is not None and op.inputs[form.weights].op in per_example
                for tensor in op.inputs if is_product else ():
                    ties.pin(tensor)
        ties.settle()
        ties.reason = _KEPT
        for name in spared:
            for y in (self.output_of(name), *(x.output for x in self.layers[name] if x.head_size)):
                ties.pin(y, -1)

    def _no_such_layer(self, scope: Any) -> str:
        names = ", ".join(list(self.layers)[:20]) + (" ..." if len(self.layers) > 20 else "")
        return f"there is no layer {scope!r}; the layers are: {names}"

    def output_of(self, layer: str) -> Tensor:
        """Return the tensor whose last axis runs over a layer's channels."""
        return first_use(self.layers[layer]).output

    @property
    def widths(self) -> dict[str, int]:
        """The number of output channels of each layer."""
        return {name: len(self.of_layer(name)) for name in self.layers}

    def groups(self, tensor: Tensor, axis: int) -> Array:
        """Return the group of each index along an axis, or `FIXED`; none if its size is unknown."""
        sizes = tensor.sizes or (None,)
        run = self._runs.get((tensor, axis % len(sizes)))
        if run is None:
            return np.full(sizes[axis] or 0, FIXED, np.intp)
        return self._groups[run[0] : run[0] + run[1]]

    def places(self, tensor: Tensor, axis: int) -> Array:
        """Return the second group of each index along an axis, or `FIXED`."""
        found = self._places.get((tensor, axis % len(tensor.sizes or (None,))))
        return np.full(len(self.groups(tensor, axis)), FIXED, np.intp) if found is None else found

    def grid(self, tensor: Tensor, axis: int) -> Array:
        """Return the groups along an axis and the places, as two rows."""
        return np.stack([self.groups(tensor, axis), self.places(tensor, axis)])

    def of_layer(self, layer: str) -> Array:
        """Return the group of each output channel of a layer, or of each of its heads."""
        return self.groups(self.output_of(layer), -1)[:: unit_size(self.layers[layer])]

    def cuttable_axes(self) -> Iterator[tuple[Tensor, int, Array]]:
        """Yield each (tensor, axis, groups) along which something can be cut."""
        n_cuttable = np.concatenate([[0], np.cumsum(self._groups != FIXED)])
        for (tensor, axis), (start, size) in self._runs.items():
            if n_cuttable[start + size] > n_cuttable[start] or (tensor, axis) in self._places:
                yield tensor, axis, self._groups[start : start + size]

    def why_fixed(self, layer: str, indices: Any = slice(None)) -> str | None:
        """Say why some of these channels of a layer cannot be cut; None if they all can."""
        tensor = self.output_of(layer)
        if np.all(self.places(tensor, -1) != FIXED):
            return None
        start, size = self._runs[tensor, len(tensor.sizes or ()) - 1]
        reasons = self._reasons[start : start + size : unit_size(self.layers[layer])]
        reason = int(reasons[indices].min(initial=FREE))
        if reason == FREE or reason in _REASONS:
            return _REASONS.get(reason)
        if len(reasons) == 1:
            return f"it has only one {'channel' if size == 1 else 'head'}"
        op = self.network.operations[(reason - _FIRST_OP) % len(self.network.operations)]
        return f"the op {op.name} ({op.type}) mixes its channels, or needs them all"

    def survivors(self, removed: Mapping[str, Any]) -> Array:
        """Return for each group whether it outlives a cut of these channels of these layers."""
        alive = np.ones(self.n_groups, bool)
        for layer, given in removed.items():
            if layer not in self.layers:
                raise ValueError(self._no_such_layer(layer))
            groups = self.of_layer(layer)
            indices = _as_indices(layer, given, len(groups))
            if reason := self.why_fixed(layer, indices):
                raise ValueError(f"cannot cut {layer}: {reason}")
            alive[groups[indices]] = False

        # The outputs of layers come first, since the message is clearest when it can name one.
        axes = [(f"the layer {name}", self.of_layer(name)) for name in self.layers]
        axes += [(tensor.name, groups) for tensor, _, groups in self.cuttable_axes()]
        stays = np.append(alive, True)
        for name, groups in axes:
            if len(groups) and not stays[groups].any():
                raise ValueError(f"cutting {', '.join(removed)} would leave {name} no channel")
        return alive


def _as_indices(layer: str, given: Any, width: int) -> list[int]:
    try:
        items = list(given)
        if any(isinstance(item, bool | np.bool_) for item in items):
            raise TypeError
        indices = [operator.index(item) for item in items]
    except TypeError:
        raise ValueError(f"{layer}: expected a list of indices, not {given!r:.80}") from None
    for index in indices:
        if not 0 <= index < width:
            raise ValueError(f"{layer} has channels 0 to {width - 1}, and no channel {index}")
    return indices
