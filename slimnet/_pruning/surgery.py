"""Takes groups of channels out of a network and out of its arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.graph import Graph
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import get_default_graph
from slimnet._graph.traversal import ancestors
from slimnet._network.copying import GraphCopy
from slimnet._network.naming import unit_size
from slimnet._network.network import Network
from slimnet._pruning.blocks import serving_only, without_blocks
from slimnet._pruning.channels import Channels


class Surgery:
    """The `Cut` that leaves the groups for which `alive` is true.

    Attributes
    ----------
    blocks : dict of Block
        Those that stay, by their groups.
    removed : list of Block
    """

    def __init__(self, channels: Channels, alive: Array) -> None:
        self.channels, self.alive = channels, alive
        # The group `FIXED` is -1, and so finds this last entry.
        self._stays = np.append(alive, True)
        self.blocks = {group: block for group, block in channels.blocks.items() if alive[group]}
        self.removed = [block for group, block in channels.blocks.items() if not alive[group]]

    @cached_property
    def _gone(self) -> frozenset[Operation]:
        return serving_only(self.channels.network, self.removed)

    def has(self, op: Operation) -> bool:
        """Tell whether an op serves more than the blocks that go."""
        return op not in self._gone

    def mask(self, tensor: Tensor, axis: int) -> Array:
        """Return for each index along an axis whether it stays."""
        groups, places = self.channels.groups(tensor, axis), self.channels.places(tensor, axis)
        mask: Array = self._stays[groups] * self._stays[places]
        return mask

    def kept(self, tensor: Tensor, axis: int) -> Array | None:
        mask = self.mask(tensor, axis)
        return None if mask.all() else mask

    def sizes(self, tensor: Tensor) -> tuple[int | None, ...]:
        return tuple(
            size and int(np.count_nonzero(self.mask(tensor, axis)))
            for axis, size in enumerate(tensor.sizes or ())
        )

    def network(self) -> Network:
        """Build the smaller network. Its ops and variables keep their names."""
        network = self.channels.network.copied(self._rebuild, copy=_CutCopy(self, Graph()))
        return without_blocks(network, self.removed, self._gone) if self.removed else network

    def copied(self, ends: Sequence[Tensor], given: Mapping[Tensor, Tensor]) -> list[Tensor]:
        copy = _CutCopy(self, get_default_graph(), given)
        copy.add(ancestors(y.op for y in ends), self._rebuild)
        return [copy.tensors[y] for y in ends]

    def _rebuild(self, op: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        return op.definition.mend(op, inputs, self)

    def sliced(self, variable: str, value: Array, earlier: Surgery | None = None) -> Array:
        """Cut a variable's value, or what broadcasts to it, from which `earlier` has cut less."""
        tensor = self.channels.network.variables[variable]
        for axis in range(value.ndim):
            mask = self.mask(tensor, axis - value.ndim)
            if earlier is not None:
                mask = mask[earlier.mask(tensor, axis - value.ndim)]
            if len(mask) == value.shape[axis] and not mask.all():
                value = value.compress(mask, axis)
        return value

    def kept_channels(self) -> dict[str, list[int]]:
        """Return for each layer the indices of the channels, or the heads, that stay."""
        kept = {}
        for name, layers in self.channels.layers.items():
            stays = self.mask(self.channels.output_of(name), -1).reshape(-1, unit_size(layers))
            kept[name] = np.flatnonzero(stays.any(1) & self.has(layers[-1].op)).tolist()
        return kept


class _CutCopy(GraphCopy):
    def __init__(
        self, surgery: Surgery, graph: Graph, given: Mapping[Tensor, Tensor] | None = None
    ) -> None:
        super().__init__(graph, given)
        self.surgery = surgery

    def restate_shape(self, old: Tensor, new: Tensor) -> None:
        # This also checks the op's rule: a copy of any other shape than it promised is refused.
        if old.sizes is not None and (sizes := self.surgery.sizes(old)) != new.sizes:
            new.set_shape(sizes)
