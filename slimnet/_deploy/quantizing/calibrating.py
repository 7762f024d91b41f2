"""The steps of quantizing, in their order."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from slimnet._deploy.exporting.integers import conversions_of
from slimnet._deploy.frozen import Frozen, freeze
from slimnet._deploy.quantizing import ends
from slimnet._deploy.quantizing.decoders import Decoders
from slimnet._deploy.quantizing.equalizing import equalized
from slimnet._deploy.quantizing.merging import with_fewer_layers
from slimnet._deploy.quantizing.preparing import with_layers_only
from slimnet._graph.operation import Tensor
from slimnet._ops.int8.grid import Grid
from slimnet._quantization import ranges
from slimnet._quantization.grids import choose_grids, shared_grids
from slimnet._quantization.placing import Placement
from slimnet._quantization.ranges import Batches, Sensitivity
from slimnet._quantization.rounding import choose_weights

# Ranges come from examples with so many activations in all, within these numbers of examples.
_RANGE_ELEMENTS, _LEAST_EXAMPLES, MOST_EXAMPLES = 1 << 26, 128, 1 << 14
# Weights are rounded on as many as make a tensor of this size, since those are held in memory.
_HELD_ELEMENTS, _MOST_HELD = 1 << 23, 4096
_BATCH_ELEMENTS = 1 << 21

Sampler = Callable[[int, int], Batches]
"""Gives at most so many examples, in batches of about this size."""


class Quantized(NamedTuple):
    """A quantized graph, and one with the same ops whose weights were never rounded."""

    frozen: Frozen
    exact: Frozen


class FileEnd(NamedTuple):
    """The type that an input or an output is to have in a file, and the grid that it had in one."""

    type: str = ""
    grid: Grid | None = None

    @property
    def is_integer(self) -> bool:
        return self.type in ("int8", "uint8")


def ends_of(frozen: Frozen) -> list[FileEnd]:
    """Return those of a quantized graph."""
    return [FileEnd(x.end_type, x.output) if x else FileEnd() for x in conversions_of(frozen)]


def _placement(frozen: Frozen) -> Placement:
    return Placement(frozen.inputs, frozen.outputs)


def _size(x: Tensor) -> int:
    return math.prod(size or 1 for size in x.sizes or ())


def check_quantizable(frozen: Frozen) -> None:
    """Raise one ValueError that names every type of op that has no integer form."""
    frozen = with_layers_only(frozen)
    middle = ends.FloatEnds(frozen, ends.forced_cuts(frozen)).middle
    try:
        _placement(with_fewer_layers(middle)).check()
    except ValueError as error:
        raise ValueError(f"cannot quantize: {error}") from None


def outline(frozen: Frozen) -> Frozen:
    """Return a graph with the layers that `quantized` will give it, on grids that mean nothing."""
    frozen = with_layers_only(frozen)
    floats = ends.FloatEnds(frozen, ends.forced_cuts(frozen))
    placement = _placement(middle := with_fewer_layers(floats.middle))
    spans = {x: (-1.0, 1 + at / len(placement.rounded)) for at, x in enumerate(placement.rounded)}
    grids = shared_grids(placement, spans, {}, alike=0)
    return floats.around(middle.with_ends(*placement.outlined(grids)))


def _sampled(frozen: Frozen, sample: Sampler) -> tuple[Batches, int]:
    """Return the examples for the ranges, and how many of their batches can be held at once."""
    first = [x.shape for x in sample(1, 1)[0]]
    one = freeze(frozen.inputs, frozen.outputs, {}, first)
    sizes = [_size(x) / first[0][0] for x in _placement(one).rounded] or [1]
    n_examples = int(min(max(_RANGE_ELEMENTS // sum(sizes), _LEAST_EXAMPLES), MOST_EXAMPLES))
    batches = sample(n_examples, int(min(max(_BATCH_ELEMENTS // sum(sizes), 1), _MOST_HELD)))
    n_held = min(_HELD_ELEMENTS // max(sizes), _MOST_HELD)
    return batches, max(int(n_held // len(batches[0][0])), 1)


def _kept_grids(
    placement: Placement, measured: dict[Tensor, Sensitivity], file_ends: Sequence[FileEnd]
) -> dict[Tensor, Grid]:
    """Return the grids on which a file's callers give its inputs, where those suit the examples."""
    kept: dict[Tensor, Grid] = {}
    for x, end in zip(placement.inputs, file_ends, strict=False):
        if end.grid and end.is_integer and x in measured:
            low, high, _ = measured[x].best(has_tails=False)
            least, most = end.grid.dequantize([-129, 128])
            kept |= {x: end.grid} if least <= low and high <= most else {}
    return kept


def _in_integers(
    frozen: Frozen, batches: Batches, n_held: int, squashings: Sequence[str | None],
    file_ends: Sequence[FileEnd],
) -> list[Frozen]:  # fmt: skip
    classifies = list(map(bool, squashings))
    all_ends = *frozen.inputs, *frozen.outputs
    fixed = {x for x, end in zip(all_ends, file_ends, strict=True) if end.is_integer}

    inner = {end: x for end, x in ends.inner_ends(frozen).items() if end not in fixed}
    tensors = list(dict.fromkeys([*inner, *inner.values()]))
    measured = ranges.measure(_placement(frozen), batches, tensors, classifies) if inner else {}
    floats = ends.FloatEnds(frozen, cuts := ends.needed_cuts(frozen, inner, measured))
    middle, batches = with_fewer_layers(floats.middle), floats.for_middle(batches)

    middle = equalized(middle, batches)
    placement = _placement(middle)
    measured = ranges.measure(placement, batches, placement.rounded, classifies)
    triples = zip(middle.outputs, frozen.outputs, squashings, strict=True)
    logits = [y for y, end, squashing in triples if squashing == "Sigmoid" and end not in cuts]
    kept = _kept_grids(placement, measured, file_ends)
    grids = choose_grids(placement, measured, batches, kept, logits)
    pairs = zip((*middle.inputs, *middle.outputs), file_ends, strict=True)
    end_types = {placement.source_of(x): end.type for x, end in pairs if end.type}
    choices = choose_weights(placement, grids, batches[:n_held])._replace(end_types=end_types)
    copies = map(placement.quantized, (choices, choices._replace(values={})))
    return [floats.around(middle.with_ends(*copy)) for copy in copies]


def quantized(
    frozen: Frozen,
    sample: Sampler,
    squashings: Sequence[str | None],
    file_ends: Sequence[FileEnd] = (),
) -> Quantized:
    """Quantize a graph that `check_quantizable` has passed.

    `squashings` has, for each output that is a classifier's, the op that makes its probabilities.
    """
    frozen, n_inputs = with_layers_only(frozen), len(frozen.inputs)
    batches, n_held = _sampled(frozen, sample)
    parts = [x for batch in batches for x in batch]
    if parts[0].size > 1 and all(np.all(x == parts[0].flat[0]) for x in parts):
        raise ValueError(
            f"the examples are all {parts[0].flat[0]}, which tells nothing of the ranges; give "
            "typical ones"
        )
    # A run may have added outputs to those of a file.
    file_ends = [*file_ends, *[FileEnd()] * (n_inputs + len(frozen.outputs) - len(file_ends))]
    pairs = zip(frozen.outputs, file_ends[n_inputs:], strict=True)
    free = [y for y, end in pairs if y.dtype.is_floating and not end.is_integer]
    decoders = Decoders(frozen, free, batches)
    squashings = [None if at is None else squashings[at] for at in decoders.places]
    later = [FileEnd() if at is None else file_ends[n_inputs + at] for at in decoders.places]
    found = _in_integers(
        decoders.body, batches, n_held, squashings, [*file_ends[:n_inputs], *later]
    )
    return Quantized(*map(decoders.around, found))
