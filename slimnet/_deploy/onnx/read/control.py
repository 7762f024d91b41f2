"""Translations of loops and branches. The input's values do not decide a loop's course."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np

from slimnet._deploy.importing.limits import MAX_UNROLLED
from slimnet._deploy.onnx.read.elementwise import combined
from slimnet._deploy.onnx.read.following import follow
from slimnet._deploy.onnx.read.layout import concatenated
from slimnet._deploy.onnx.read.translation import Translation, translates
from slimnet._deploy.onnx.read.values import Constant, Operand, Value
from slimnet._deploy.open_sizes import OpenSize
from slimnet._formats.onnx_file import Block
from slimnet._ops import logic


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
    if isinstance(condition, Constant):
        return _run(t, then_branch if _decision(condition) else else_branch, [])
    # Each example takes its own branch, so both are computed.
    node, chosen = t.node, []
    for pair in zip(_run(t, then_branch, []), _run(t, else_branch, []), strict=True):
        t.node, t.inputs = node, pair
        shapes = [[None if isinstance(n, OpenSize) else n for n in x.shape] for x in pair]
        if shapes[0] != shapes[1] or set(condition.shape) - {1} or condition.rank > len(shapes[0]):
            raise ValueError("the input's values choose between branches of different shapes")
        flag = condition
        parts = [x if getattr(x, "open", None) is None else t.in_graph(x) for x in pair]
        if lead := next((x for x in parts if isinstance(x, Value) and x.has_examples), None):
            flag = flag.reshaped([1] * lead.rank, t.n_examples).with_example_on(lead.batch)
        chosen.append(combined(t, [flag, *parts], logic.where_v2))
    return list(chosen)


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
