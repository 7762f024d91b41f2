"""Gives each rounded tensor a grid: for its range, or one that it shares or that is fixed."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.int8.functions import FIXED_GRIDS
from slimnet._ops.int8.grid import Grid
from slimnet._quantization import patterns
from slimnet._quantization.patterns import value_of
from slimnet._quantization.placing import Placement
from slimnet._quantization.ranges import Batches, Sensitivity

_ALIKE = 1.5
# Beyond these, a function is within half a step of its limits.
_SATURATION = {"Sigmoid": math.log(511), "Tanh": math.atanh(255 / 256)}
# An output's own logits are of interest further out, but a detector's background may reach -1000.
_MOST_LOGIT = 24.0
MASKED = -128.0
"""What is added to a score that a softmax is not to see."""
# A logit that is this far below the others has a probability that rounds to 0.
_UNSEEN = 8.0


def lattice_grid(parts: Sequence[Array]) -> Grid | None:
    """Return a grid that holds data exactly, if that has a few evenly spaced values, as pixels."""
    levels = np.zeros(1)
    for x in parts:
        for some in (x.flat[:4096], x):
            if len(levels := np.union1d(levels, some)) > 256:
                return None
    if len(levels) < 2:
        return None
    span = levels[-1] - levels[0]
    n_steps = round(span / np.diff(levels).min())
    steps = levels * n_steps / span
    if n_steps > 255 or np.abs(steps - np.rint(steps)).max() > 1e-3:
        return None
    n_parts = 255 // n_steps
    spare = (255 - n_steps * n_parts) // 2 if levels[0] else 0
    return Grid(
        float(np.float32(span / n_steps / n_parts)), spare - 128 - round(steps[0]) * n_parts
    )


def _saturations(placement: Placement, logits: Container[Tensor]) -> dict[Tensor, float]:
    """Return for each tensor the size beyond which nothing that reads it tells values apart."""
    found: dict[Tensor, float] = {}

    def of_reader(x: Tensor, op: Operation | None) -> float:
        if op is None:
            return _MOST_LOGIT if x in logits else math.inf
        if patterns.is_pick(op):
            return max(found[y] for y in op.outputs)
        return _SATURATION.get(op.type, math.inf)

    for op in reversed(placement.operations):
        for x in op.outputs:
            found[x] = max((of_reader(x, each) for each in placement.readers.get(x, ())), default=0)
    return found


def _useful(
    placement: Placement, x: Tensor, sensitivities: dict[Tensor, Sensitivity], saturation: float
) -> tuple[float, float]:
    """Return a tensor's best range, less what its readers cannot tell apart."""
    low, high, _ = sensitivities[x].best(most=saturation)
    reader, clamped = placement.only_reader(x), patterns.unclamped(x)
    low, high = max(low, clamped.low), min(high, clamped.high)
    if reader and reader.type == "Softmax" and x.op.type == "AddV2":
        scores, mask = map(placement.source_of, x.op.inputs)
        least = value_of(mask).min() if mask.op.type == "Const" else patterns.unclamped(mask).low
        if least == MASKED and scores in sensitivities:
            low = max(low, sensitivities[scores].best()[0] - _UNSEEN)
    return low, high


def choose_grids(
    placement: Placement,
    sensitivities: dict[Tensor, Sensitivity],
    batches: Batches,
    given: dict[Tensor, Grid],
    logits: Container[Tensor],
) -> dict[Tensor, Grid]:
    """Return each rounded tensor's grid, unless `given`. Users take a sigmoid of `logits`."""
    saturations = _saturations(placement, logits)
    ranges = {
        x: _useful(placement, x, sensitivities, saturations[x] or math.inf)
        for x in placement.rounded
    }
    grids = {}
    for place, x in enumerate(placement.inputs):
        if x in ranges and (grid := lattice_grid([batch[place] for batch in batches])):
            grids[x] = grid
    return shared_grids(placement, ranges, grids | given, _ALIKE)


def shared_grids(
    placement: Placement, ranges: dict[Tensor, tuple[float, float]], given: dict[Tensor, Grid],
    alike: float,
) -> dict[Tensor, Grid]:  # fmt: skip
    """Return grids for ranges. Those of a pick are merged if within a factor of `alike`."""
    grids = {x: FIXED_GRIDS[x.op.type] for x in ranges if x.op.type in FIXED_GRIDS} | given
    # Tensors that share a grid need no layer between them.
    leaders = {x: x for x in ranges}

    def leader(x: Tensor) -> Tensor:
        while leaders[x] is not x:
            x = leaders[x]
        return x

    def merge(first: Tensor, last: Tensor) -> None:
        bounds = *ranges[first], *ranges[last]
        leaders[last], ranges[first] = first, (min(bounds), max(bounds))

    # The steps of an unrolled loop get the same grids, and so the same integer layers.
    for loop in placement.loops:
        turns = loop.turns
        pairs = [pair for x in turns[1:] for pair in zip(turns[0].tensors, x.tensors, strict=True)]
        for pair in (*pairs, *zip(turns[0].carries, turns[1].carries, strict=True)):
            if all(x in ranges and x not in grids for x in pair):
                merge(*map(leader, pair))

    for y in ranges:
        is_same = y.op.type in ("AvgPool", "ResizeBilinear")
        operands = patterns.floats_of(y.op) if is_same or patterns.is_pick(y.op) else []
        if not operands and (core := patterns.unclamped(y).core) is not y:
            operands = [core] if core in ranges or patterns.is_pick(core.op) else []
        for x in (placement.source_of(x) for x in operands if not patterns.is_constant(x)):
            if x not in ranges or (first := leader(x)) is (last := leader(y)):
                continue
            spans = [high - low for low, high in (ranges[first], ranges[last])]
            is_joined = patterns.is_pick(y.op) and placement.only_reader(x) is y.op
            is_alike = max(spans) <= alike * min(spans)
            if is_same or (first not in grids and last not in grids and (is_joined or is_alike)):
                merge(first, last)
    chosen: dict[Tensor, Grid] = {}
    for y in placement.rounded:
        chosen[y] = grids.get(leader(y)) or Grid.spanning(*ranges[leader(y)])
    return chosen
