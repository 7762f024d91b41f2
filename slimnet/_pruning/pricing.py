"""A network's cost as a function of how many channels it keeps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._graph.operation import Tensor
from slimnet._network.layers import Layer
from slimnet._pruning.channels import FIXED, Channels
from slimnet._pruning.costs import Cost, flops_by_op, flops_by_site, params_by_variable

_LEAST_TO_ROUND = 16


def quick_widths(full: int) -> Array:
    """Return the widths, up to a layer's own, at which convolutions are quick in every runtime."""
    widths = np.arange(full + 1)
    steps = np.select([widths <= 4, widths <= 16, widths <= 64], [1, 4, 8], 16)
    return np.flatnonzero((widths % steps == 0) | (widths == full))


class Pricing:
    """Prices cuts without making them.

    Groups that lie along the same axes, as often on each, cost the same and form a *family*: most
    often, all the channels of a layer and of the layers added to it. An axis's length is linear in
    the families' counts, and each cost is a sum of products of lengths: bilinear, for a layer.

    Parameters
    ----------
    channels : Channels
    multiple : int or None
        A family that has this many groups or more keeps a multiple of it. With None, the channels
        of images and sequences keep to `quick_widths`.
    times : dict, optional
        The nanoseconds of ops, by their names. Time is then a third cost, after the other two.

    Attributes
    ----------
    family : array of int
        The family of each group.
    least : array of int
        The fewest groups that each family may keep, so that no axis becomes empty.
    pixels : array
        How many numbers a channel of each family holds for one example: 1 in a dense layer.
    """

    def __init__(
        self, channels: Channels, multiple: int | None = 1, times: Mapping[str, float] | None = None
    ) -> None:
        self.channels, self.multiple = channels, multiple or 1
        distinct: dict[bytes, int] = {}
        self._axis_numbers = {
            (tensor, axis): distinct.setdefault(groups.tobytes(), len(distinct))
            for tensor, axis, groups in channels.cuttable_axes()
        }
        axes = [np.frombuffer(key, np.intp) for key in distinct]
        self.family = _families(axes, channels.n_groups)
        self.full = np.bincount(self.family)

        # One more axis, of length 1, pads the products that have fewer factors than others.
        self._fixed = np.array([np.count_nonzero(groups == FIXED) for groups in axes] + [1])
        entries = [
            (axis, family, count // self.full[family])
            for axis, groups in enumerate(axes)
            for family, count in Counter(self.family[groups[groups != FIXED]].tolist()).items()
        ]
        self._axis, self._family, self._repeats = np.array(entries, np.intp).reshape(-1, 3).T
        flops = flops_by_site(channels.network, channels.sites)
        self._gather_terms(flops, times)
        self.pixels = self._pixels(flops)
        self.least = self._least_counts()
        self._check_multiples()
        is_convolved = self._convolved() & (multiple is None)
        self._allowed = [
            np.union1d(quick_widths(full), [least])
            if is_quick
            else np.union1d(np.arange(0, full + 1, self.multiple), [least])
            for full, least, is_quick in zip(self.full, self.least, is_convolved, strict=True)
        ]

    def _convolved(self) -> Array:
        """Tell for each family whether it is a depthwise layer's, or a wide convolution's."""
        found = np.zeros(len(self.full), bool)
        for site in self.channels.sites:
            groups = self.channels.groups(site.output, -1)
            is_wide = site.kind == "convolution" and len(groups) >= _LEAST_TO_ROUND
            found[self.family[groups[groups != FIXED]]] |= is_wide or site.kind == "depthwise"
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
                groups = self.channels.groups(site.output, -1)
                # A layer uses each weight, for two FLOPs, once at each pixel or step of time.
                n_uses = count / (2 * (shapes.count(site.weights.sizes) or 1))
                np.maximum.at(pixels, self.family[groups[groups != FIXED]], n_uses)
        return pixels

    def _gather_terms(
        self, flops: dict[Layer | None, int], times: Mapping[str, float] | None
    ) -> None:
        network, lengths = self.channels.network, self._lengths(self.full)
        items: list[tuple[int, Tensor | None, float]] = [
            *((0, site.weights, n) for site, n in flops.items() if site),
            *((1, network.variables[name], n) for name, n in params_by_variable(network).items()),
        ]
        # A layer's time grows with its weights, and another op's with its output.
        sized = {op.name: op.outputs[0] for op in network.per_example}
        sized |= {site.op.name: site.weights for site in reversed(flops) if site}
        if flops[None]:
            # So do the FLOPs of a product that has no weights, such as attention.
            own = {site.op.name for site in flops if site}
            items += [(0, sized[x], n) for x, n in flops_by_op(network).items() if x not in own]
        items += [(2, sized.get(name), n) for name, n in (times or {}).items()]
        nothing = [0.0] * (2 if times is None else 3)
        terms: dict[tuple[int, ...], list[float]] = {(): nothing[:]}
        for resource, tensor, amount in items:
            keys = [] if tensor is None else [(tensor, a) for a in range(len(tensor.sizes or ()))]
            factors = tuple(self._axis_numbers[key] for key in keys if key in self._axis_numbers)
            coefficient = amount / np.prod(lengths[list(factors)])
            terms.setdefault(factors, nothing[:])[resource] += coefficient
        degree, one = max(1, *map(len, terms)), len(lengths) - 1
        self._factors = np.array([[*key, *[one] * (degree - len(key))] for key in terms])
        self._coefficients = np.array(list(terms.values()), float)

    def _lengths(self, counts: Array) -> Array:
        varying = np.bincount(self._axis, self._repeats * counts[self._family], len(self._fixed))
        lengths: Array = self._fixed + varying
        return lengths

    def _least_counts(self) -> Array:
        least, lengths = self.full.copy(), self._lengths(self.full)
        n_axes = np.bincount(self._family, minlength=len(least))
        entries = np.split(np.argsort(self._family, kind="stable"), np.cumsum(n_axes))
        # The family that lies along the most axes goes last, since one group of it fills them all.
        for family in np.argsort(n_axes, kind="stable"):
            axes, repeats = self._axis[entries[family]], self._repeats[entries[family]]
            is_needed = np.any(lengths[axes] <= repeats * least[family])
            if is_needed or least[family] < self.multiple:
                least[family] = min(least[family], self.multiple)
            else:
                least[family] = 0
            lengths[axes] -= repeats * (self.full[family] - least[family])
        return least

    def _check_multiples(self) -> None:
        smallest, full = self._lengths(self.least), self._lengths(self.full)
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

    def cost(self, counts: Array) -> Array:
        """Return the FLOPs and the parameters of the network that keeps so many of each family."""
        total: Array = self._lengths(counts)[self._factors].prod(1) @ self._coefficients
        return total.round()

    @property
    def least_cost(self) -> Cost:
        """The cost at the smallest widths."""
        return Cost(*map(int, self.cost(self.least)[:2]))

    def prices(self, counts: Array, worth: Array) -> Array:
        """Return what one group of each family costs, with FLOPs and parameters worth so much."""
        lengths = self._lengths(counts)
        factors = lengths[self._factors]
        slopes = (factors.prod(1) * (self._coefficients @ worth))[:, None] / factors
        by_axis = np.bincount(self._factors.ravel(), slopes.ravel(), len(lengths))
        return np.bincount(self._family, self._repeats * by_axis[self._axis], len(counts))


def _families(axes: list[Array], n_groups: int) -> Array:
    """Number the groups so that two are equal only if every axis holds them equally often."""
    labels, n_labels = np.zeros(n_groups, np.intp), 1
    for groups in axes:
        members, repeats = np.unique(groups[groups != FIXED], return_counts=True)
        kinds, kind = np.unique(labels[members] * (len(groups) + 1) + repeats, return_inverse=True)
        labels[members] = n_labels + kind
        n_labels += len(kinds)
    return np.unique(labels, return_inverse=True)[1]
