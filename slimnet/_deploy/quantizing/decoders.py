"""Keeps floats behind the last layers, where an output joins parts that no one grid holds.

A YOLO's has boxes in pixels beside scores under 1. The integers then end at its last layers, each
on a grid of its own, and what decodes and joins those stays as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from slimnet._deploy.frozen import Frozen
from slimnet._deploy.quantizing.ends import GAIN, TOLERANCE, copied
from slimnet._graph.graph import Graph
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import descendants
from slimnet._ops import sources
from slimnet._ops.families import Elementwise
from slimnet._quantization import patterns
from slimnet._quantization.ranges import Batches, logits_of, rounding_error
from slimnet._runtime.session import Session

_JOINS = "ConcatV2", "Pack", "Reshape", "Transpose"
_SAMPLED_ELEMENTS = 1 << 20


def _behind(y: Tensor, is_passed: Callable[[Tensor], bool]) -> list[Tensor]:
    """Return the floats from which only ops of some kind lead to a tensor."""
    found, seen, waiting = [], {y}, [y]
    while waiting:
        if not is_passed(x := waiting.pop()):
            found.append(x)
            continue
        for source in reversed(patterns.floats_of(x.op)):
            if source not in seen and not patterns.is_constant(source):
                seen.add(source)
                waiting.append(source)
    return found


def _is_lost(frozen: Frozen, y: Tensor, batches: Batches) -> bool:
    """Tell whether one grid for all of an output is too coarse for some of its parts."""
    parts = _behind(y, lambda x: x.op.type in _JOINS)
    # Probabilities have one grid, however small they stay.
    if len(parts) < 2 or all(logits_of(x) is not x for x in parts):
        return False
    found: list[list[np.ndarray]] = []
    with Session(graph=y.graph) as session:
        for batch in batches:
            found.append(session.run(parts, dict(zip(frozen.inputs, batch, strict=True))))
            if len(found) * sum(x.size for x in found[0]) > _SAMPLED_ELEMENTS:
                break
    values = [np.concatenate(each, None, dtype=float) for each in zip(*found, strict=True)]
    values = [x for x in values if x.size and np.isfinite(x).all() and x.var() > 0]
    span = np.ptp(np.concatenate([[0], *values]))
    narrow = (x for x in values if np.ptp(np.append(x, 0)) ** 2 * GAIN < span**2)
    return any(rounding_error(1 / x.var(), span) > TOLERANCE for x in narrow)


class Decoders:
    """Takes them off a graph, and puts them back on its quantized form.

    Attributes
    ----------
    body : Frozen
        What is to be quantized.
    places : list of int or None
        For each of its outputs, which of the whole graph's it is.
    """

    def __init__(self, frozen: Frozen, free: Sequence[Tensor], batches: Batches) -> None:
        products = (op for op in frozen.operations if op.type in patterns.PRODUCTS)
        computed: set[Operation] = set(descendants(products, frozen.operations))

        def decodes(x: Tensor) -> bool:
            op = x.op
            is_simple = op.type in (*patterns.MOVES, "Softmax")
            is_simple |= isinstance(op.definition, Elementwise)
            varying = [each for each in op.inputs if not patterns.is_constant(each)]
            is_own = all(each.dtype.is_floating and each.op in computed for each in varying)
            return is_simple and is_own and not patterns.linear_of(patterns.unclamped(x).core)

        lost = [y for y in free if _is_lost(frozen, y, batches)]
        ends = (_behind(y, decodes) if y in lost else [y] for y in frozen.outputs)
        self._frozen, self._ends = frozen, list(dict.fromkeys(x for each in ends for x in each))
        self.body = frozen.with_ends(frozen.inputs, self._ends) if lost else frozen
        self.places = [
            frozen.outputs.index(y) if y in frozen.outputs else None for y in self.body.outputs
        ]

    def around(self, body: Frozen) -> Frozen:
        """Return the whole graph, with another in place of `body`."""
        if self.body is self._frozen:
            return body
        with Graph().as_default():
            inputs = [sources.placeholder(x.dtype, x.sizes, x.op.name) for x in body.inputs]
            ends = copied(body.outputs, dict(zip(body.inputs, inputs, strict=True)))
            outputs = copied(self._frozen.outputs, dict(zip(self._ends, ends, strict=True)))
        return self._frozen.with_ends(inputs, outputs)
