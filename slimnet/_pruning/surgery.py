"""Takes groups of channels out of a network and out of its arrays."""

from __future__ import annotations

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.graph import Graph
from slimnet._graph.operation import Tensor
from slimnet._network.copying import GraphCopy
from slimnet._network.network import Network
from slimnet._pruning.channels import Channels


class Surgery:
    """The `Cut` that leaves the groups for which `alive` is true."""

    def __init__(self, channels: Channels, alive: Array) -> None:
        self.channels, self.alive = channels, alive
        # The group `FIXED` is -1, and so finds this last entry.
        self._stays = np.append(alive, True)

    def mask(self, tensor: Tensor, axis: int) -> Array:
        """Return for each index along an axis whether it stays."""
        mask: Array = self._stays[self.channels.groups(tensor, axis)]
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
        return self.channels.network.copied(
            lambda op, inputs: op.definition.mend(op, inputs, self), copy=_CutCopy(self)
        )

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
        """Return for each layer the indices of the channels that stay."""
        return {
            name: np.flatnonzero(self._stays[self.channels.of_layer(name)]).tolist()
            for name in self.channels.layers
        }


class _CutCopy(GraphCopy):
    def __init__(self, surgery: Surgery) -> None:
        super().__init__(Graph())
        self.surgery = surgery

    def restate_shape(self, old: Tensor, new: Tensor) -> None:
        # This also checks the op's rule: a copy of any other shape than it promised is refused.
        if old.sizes is not None and (sizes := self.surgery.sizes(old)) != new.sizes:
            new.set_shape(sizes)
