"""Translations of loops and branches whose course the input's values do not decide."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np

from slimnet._deploy.importing.limits import MAX_UNROLLED
from slimnet._deploy.onnx.read.following import follow
from slimnet._deploy.onnx.read.layout import concatenated
from slimnet._deploy.onnx.read.translation import Translation, translates
from slimnet._deploy.onnx.read.values import Constant, Operand, Value
from slimnet._formats.onnx_file import Block


def _decision(x: Operand) -> int:
    if not isinstance(x, Constant):
        raise ValueError("its course must not depend on the input's values")
    return int(x.data.item())


def _run(t: Translation, block: Block, inputs: Sequence[Operand]) -> list[Operand]:
    t.n_unrolled += 1 + sum(len(node.inputs) // 4 + 1 for node in block.nodes)
    t.n_unrolled += (len(block.weights) + len(block.inputs) + len(block.outputs)) // 4
    if t.n_unrolled > MAX_UNROLLED:
        raise ValueError(f"the loops unroll to more than {MAX_UNROLLED:,} nodes")
    if len(inputs) != len(block.inputs):
        raise ValueError(f"its block takes {len(block.inputs)} inputs, not {len(inputs)}")
    weights = {
        name: t.once((block, name), partial(Constant.named, array, name))
        for name, array in block.weights.items()
    }
    outside = t.known
    t.known = outside.new_child(weights | dict(zip(block.inputs, inputs, strict=True)))
    outputs = follow(t, block.nodes, block.outputs)
    t.known = outside
    return outputs


@translates("If")
def _if(
    t: Translation, condition: Operand, *, then_branch: Block, else_branch: Block
) -> list[Operand]:
    return _run(t, then_branch if _decision(condition) else else_branch, [])


def _first_state(t: Translation, x: Operand, changes: bool) -> Operand:
    """A state with a row for each example must be in the graph, for its units to be cut."""
    is_state = isinstance(x, Constant) and x.array.dtype.kind == "f" and len(x.shape) > 1
    return t.as_value(x) if is_state and changes and x.shape[0] == t.n_examples else x


def _stacked(t: Translation, steps: Sequence[Operand]) -> Operand:
    constants = [x for x in steps if isinstance(x, Constant)]
    if len(constants) == len(steps):
        t.reserve(sum(x.array.size for x in constants))
        return Constant(np.stack([x.data for x in constants]))
    parts = [x.unsqueezed(0) if isinstance(x, Value) else Constant(x.data[None]) for x in steps]
    return concatenated(t, *parts, axis=0)


@translates("Loop")
def _loop(
    t: Translation, limit: Operand | None, condition: Operand | None, *first: Operand, body: Block
) -> list[Operand]:
    changes = [old != new for old, new in zip(body.inputs[2:], body.outputs[1:], strict=False)]
    state = [_first_state(t, x, flag) for x, flag in zip(first, changes, strict=True)]
    goes_on, steps = condition or Constant(np.array(True)), []
    for step in itertools.count() if limit is None else range(_decision(limit)):
        if not _decision(goes_on):
            if condition is None:
                raise ValueError("runtimes disagree on a loop that has a condition only inside")
            break
        goes_on, *outputs = _run(t, body, [Constant(np.array(step, np.int64)), goes_on, *state])
        state = outputs[: len(state)]
        steps.append(outputs[len(state) :])
    return [*state, *(_stacked(t, column) for column in zip(*steps, strict=True))]
