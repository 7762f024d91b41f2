"""A network's cost as a function of how many channels it keeps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from operator import and_, or_
from typing import NamedTuple, Protocol

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._graph.operation import Operation, Tensor
from slimnet._network.layers import Layer
from slimnet._ops.attention import Attention
from slimnet._pruning.blocks import Block
from slimnet._pruning.channels import FIXED, Channels
from slimnet._pruning.costs import Cost, flops_by_op, flops_by_site, params_by_variable

Axes = tuple[int, ...]
"""Indices into `Pricing.lengths`."""

_LEAST_TO_ROUND = 16


def quick_widths(full: int, least: int, is_shared: bool) -> Array:
    """Return the widths, up to a layer's own, at which convolutions are quick in every runtime.

    Twelve channels take about as long as sixteen to write, which is worth it for one layer. Where
    several share them, all are slowed. Channels that may all go only widen others, as padding does,
    and must leave those on whole vectors.
    """
    widths = np.arange(full + 1)
    narrow = [1, 8 if is_shared else 4] if least else [8, 8]
    steps = np.select([widths <= 4, widths <= 16, widths <= 64], [*narrow, 8], 16)
    return np.flatnonzero((widths % steps == 0) | (widths == full) | (widths == least))


class Price(Protocol):
    """How much of one resource a network uses, by how many groups of each family it keeps."""

    full: float

    def __call__(self, counts: Array) -> float:
        """Return the amount."""

    def slopes(self, counts: Array) -> Array:
        """Return how much one group of each family adds to it."""


class Total:
    """The price of a sum of amounts, each of which grows with the lengths of some axes."""

    def __init__(self, pricing: Pricing, amounts: Iterable[tuple[Axes, float]]) -> None:
        self._pricing, lengths = pricing, pricing.lengths(pricing.full)
        terms: dict[Axes, float] = {(): 0.0}
        for axes, amount in amounts:
            terms[axes] = terms.get(axes, 0) + amount / np.prod(lengths[list(axes)])
        degree, one = max(1, *map(len, terms)), len(lengths) - 1
        self._factors = np.array([[*axes, *[one] * (degree - len(axes))] for axes in terms])
        self._coefficients = np.array(list(terms.values()))
        self.full = self(pricing.full)

    def __call__(self, counts: Array) -> float:
        sizes = self._pricing.lengths(counts)[self._factors].prod(1)
        return float((sizes @ self._coefficients).round())

    def slopes(self, counts: Array) -> Array:
        lengths = self._pricing.lengths(counts)
        factors = lengths[self._factors]
        # Only a block that has gone has a length of 0, and nothing brings it back.
        slopes = (factors.prod(1) * self._coefficients)[:, None] / np.maximum(factors, 1)
        by_axis = np.bincount(self._factors.ravel(), slopes.ravel(), len(lengths))
        return self._pricing.by_family(by_axis, counts)


class BlockFamilies(NamedTuple):
    """The families that only a residual block has, and those that it adds to."""

    inner: list[int]
    stream: list[int]

    @property
    def made(self) -> list[int]:
        """Those whose loss the block's amounts to."""
        return self.inner or self.stream


class Pricing:
    """Prices cuts without making them.

    Groups that lie along the same axes, as often on each, cost the same and form a *family*: most
    often, all the channels of a layer and of the layers added to it. An axis's length is linear in
    each family's count, and each cost is a sum of products of lengths: bilinear, for a layer.
    A residual block is a family of one, and an axis of length 1 or 0 of all that is within it.

    Parameters
    ----------
    channels : Channels
    multiple : int or None
        A family that has this many groups or more keeps a multiple of it. With None, the channels
        of images and sequences, and the sizes of heads, keep to `quick_widths`.

    Attributes
    ----------
    family : array of int
        The family of each group.
    least : array of int
        The fewest groups that each family may keep, so that no axis becomes empty.
    pixels : array
        How many numbers a channel of each family holds for one example: 1 in a dense layer.
    blocks : dict of BlockFamilies
        By the family of each block.
    flops, params : Price
    """

    def __init__(self, channels: Channels, multiple: int | None = 1) -> None:
        self.channels, self.multiple = channels, multiple or 1
        distinct: dict[bytes, int] = {}
        self._axis_numbers = {
            (tensor, axis): distinct.setdefault(
                channels.grid(tensor, axis).tobytes(), len(distinct)
            )
            for tensor, axis, _ in channels.cuttable_axes()
        }
        self._block_axes = {
            op: distinct.setdefault(np.array([group, FIXED], np.intp).tobytes(), len(distinct))
            for group, block in channels.blocks.items()
            for op in block.inner
        }
        grids = [np.frombuffer(key, np.intp).reshape(2, -1) for key in distinct]
        self.family = _families([x for grid in grids for x in _lines(grid)], channels.n_groups)
        self.full = np.bincount(self.family)

        # One more axis, of length 1, pads the products that have fewer factors than others. One
        # more family, which always has one member, stands for `FIXED`.
        grids.append(np.full((2, 1), FIXED))
        families, full = np.append(self.family, len(self.full)), np.append(self.full, 1)
        indices = [
            np.vstack([np.full(grid.shape[1], axis), families[grid]])
            for axis, grid in enumerate(grids)
        ]
        entries, n_indices = np.unique(np.hstack(indices), axis=1, return_counts=True)
        self._axis, self._pairs = entries[0], entries[1:]
        self._repeats = n_indices // full[self._pairs].prod(0)
        flops = flops_by_site(channels.network, channels.sites)
        network = channels.network
        self.flops = Total(self, self._flops_by_axes(flops))
        counted = params_by_variable(network).items()
        self.params = Total(self, [(self.axes_of(network.variables[x]), n) for x, n in counted])
        self.pixels = self._pixels(flops)
        self.least = self._least_counts()
        self._check_multiples()
        self.blocks = {int(self.family[x]): self._within(y) for x, y in channels.blocks.items()}
        self.least[list(self.blocks)] = 0
        is_rounded = self._rounded() & (multiple is None)
        n_makers = Counter(x for site in channels.sites for x in self._families_of(site.output))
        self._allowed = [
            quick_widths(full, least, n_makers[family] > 1)
            if is_rounded[family]
            else np.union1d(np.arange(0, full + 1, self.multiple), [least])
            for family, (full, least) in enumerate(zip(self.full, self.least, strict=True))
        ]
        for family in self.blocks:
            self._allowed[family] = np.arange(2)

    def _families_of(self, tensor: Tensor) -> list[int]:
        """Return the distinct families along a tensor's last axis."""
        groups = self.channels.grid(tensor, -1)
        return list(set(self.family[groups[groups != FIXED]].tolist()))

    def _within(self, block: Block) -> BlockFamilies:
        made = {x for layer in block.layers for x in self._families_of(layer.output)}
        stream = set(self._families_of(block.shortcut))
        return BlockFamilies(sorted(made - stream), sorted(stream))

    def _rounded(self) -> Array:
        """Tell which families are a depthwise layer's, a wide convolution's or a head's places."""
        found = np.zeros(len(self.full), bool)
        for site in self.channels.sites:
            places = self.channels.places(site.output, -1)
            found[self.family[places[places != FIXED]]] = True
            width = len(self.channels.groups(site.output, -1))
            is_wide = site.kind == "convolution" and width >= _LEAST_TO_ROUND
            found[self._families_of(site.output)] |= is_wide or site.kind == "depthwise"
        return found

    def below(self, family: int, count: int) -> int:
        """Return the most groups that a family may keep, short of so many."""
        allowed = self._allowed[family]
        return int(allowed[max(int(np.searchsorted(allowed, count)) - 1, 0)])

    def above(self, family: int, count: int) -> int:
        """Return the fewest groups that a family may keep, beyond so many."""
        allowed = self._allowed[family]
        return int(allowed[np.searchsorted(allowed, count, "right")])

    def _pixels(self, flops: dict[Layer | None, int]) -> Array:
        pixels = np.ones(len(self.full))
        for site, count in flops.items():
            if site is not None:
                # A layer uses each weight, for two FLOPs, once at each pixel or step of time.
                n_uses = count / (2 * (shapes.count(site.weights.sizes) or 1))
                n_uses *= site.head_size or 1
                np.maximum.at(pixels, self._families_of(site.output), n_uses)
        return pixels

    @cached_property
    def is_bypassed(self) -> Array:
        """For each family, whether the outputs depend on the inputs by some way around it."""
        network = self.channels.network
        # Each bit stands for a family, and is set if all that leads to a tensor goes through it.
        through: dict[Tensor, int] = dict.fromkeys(network.inputs.values(), 0)
        outputs = (layer.output for layer in self.channels.sites)
        own = {y: sum(1 << family for family in self._families_of(y)) for y in outputs}
        for op in network.per_example:
            if ways := [through[x] for x in op.inputs if x in through and x.dtype.is_floating]:
                through |= {y: reduce(and_, ways) | own.get(y, 0) for y in op.outputs}
        needed = reduce(or_, (through.get(y, 0) for y in network.outputs.values()))
        return np.array([not needed >> family & 1 for family in range(len(self.full))], bool)

    def _flops_by_axes(self, flops: dict[Layer | None, int]) -> Iterator[tuple[Axes, float]]:
        for site, n in flops.items():
            if site is not None:
                # The rows of a dense layer may be another's channels, as where it mixes steps.
                rows = self._along(site.output, range(len(site.output.sizes or ()) - 1))
                yield self.axes_of(site.weights) + rows * (site.kind == "dense"), n
        network, own = self.channels.network, {site.op for site in flops if site}
        counts = flops_by_op(network) if flops[None] else {}
        for op in (x for x in network.per_example if x.name in counts and x not in own):
            # A product that has no weights grows with its output, and attention with its queries.
            parts = {op.outputs[0]: 1}
            if isinstance(op.definition, Attention):
                parts = {x: x.shape[-1] or 1 for x in (op.inputs[0], op.outputs[0])}
            for x, width in parts.items():
                yield self.axes_of(x, op), counts[op.name] * width / sum(parts.values())

    def _along(self, tensor: Tensor, axes: Iterable[int]) -> Axes:
        keys = ((tensor, axis) for axis in axes)
        return tuple(self._axis_numbers[key] for key in keys if key in self._axis_numbers)

    def axes_of(self, tensor: Tensor, op: Operation | None = None) -> Axes:
        """Return a tensor's axes that can be cut, and that of its op's block, or of this op's."""
        own = self._along(tensor, range(len(tensor.sizes or ())))
        block = self._block_axes.get(op or tensor.op)
        return own if block is None else (*own, block)

    def lengths(self, counts: Array) -> Array:
        """Return the length of each axis that can be cut, and then a 1."""
        first, second = np.append(counts, 1)[self._pairs]
        return np.bincount(self._axis, self._repeats * first * second)

    def by_family(self, by_length: Array, counts: Array) -> Array:
        """Turn the slopes of something by `lengths` into its slopes by the counts."""
        slopes = self._repeats * by_length[self._axis] * np.append(counts, 1)[self._pairs[::-1]]
        return np.bincount(self._pairs.ravel(), slopes.ravel())[:-1]

    def _least_counts(self) -> Array:
        least = self.full.copy()
        n_axes = np.bincount(self._pairs.ravel())[:-1]
        # The family that lies along the most axes goes last, since one group of it fills them all.
        for family in np.argsort(n_axes, kind="stable"):
            least[family] = 0
            if not self.lengths(least).all() or self.full[family] < self.multiple:
                least[family] = min(self.full[family], self.multiple)
        return least

    def _check_multiples(self) -> None:
        smallest, full = self.lengths(self.least), self.lengths(self.full)
        for name in self.channels.layers:
            tensor = self.channels.output_of(name)
            axis = self._axis_numbers.get((tensor, len(tensor.sizes or ()) - 1))
            if axis is not None and smallest[axis] < full[axis] and smallest[axis] % self.multiple:
                raise ValueError(
                    f"round_to={self.multiple} cannot be met in {name}, whose channels are divided "
                    "into parts that do not round; spare it with `keep`, or choose another multiple"
                )

    def counts(self, alive: Array) -> Array:
        """Return how many groups of each family are alive."""
        return np.bincount(self.family[alive], minlength=len(self.full))

    def cost(self, counts: Array) -> Cost:
        """Return the FLOPs and the parameters of the network that keeps so many of each family."""
        return Cost(int(self.flops(counts)), int(self.params(counts)))

    @cached_property
    def fewest(self) -> Array:
        """Which groups are alive in a network of the smallest widths."""
        order = np.argsort(self.family, kind="stable")
        ranks = np.empty_like(order)
        firsts = np.cumsum(self.full) - self.full
        ranks[order] = np.arange(len(order)) - firsts.repeat(self.full)
        alive: Array = ranks < self.least[self.family]
        return alive


def _lines(grid: Array) -> Iterator[Array]:
    """Yield an axis's groups, and where it has places, those of each place and of each head.

    So any head of one family meets any place of another equally often.
    """
    yield grid[0]
    for ours, theirs in (grid, grid[::-1]) if np.any(grid[1] != FIXED) else ():
        yield from (ours[theirs == each] for each in np.unique(theirs))


def _families(axes: list[Array], n_groups: int) -> Array:
    """Number the groups so that two are equal only if every axis holds them equally often."""
    labels, n_labels = np.zeros(n_groups, np.intp), 1
    for groups in axes:
        members, repeats = np.unique(groups[groups != FIXED], return_counts=True)
        kinds, kind = np.unique(labels[members] * (len(groups) + 1) + repeats, return_inverse=True)
        labels[members] = n_labels + kind
        n_labels += len(kinds)
    return np.unique(labels, return_inverse=True)[1]
