"""Rewrites the ops that have no translation into those that have one, and a few to save RAM."""

from __future__ import annotations

from typing import Any

import numpy as np

from slimnet._base import dtypes, shapes
from slimnet._deploy.exporting import derivatives, lowering, types
from slimnet._deploy.exporting.lowering import Built
from slimnet._deploy.frozen import Frozen
from slimnet._graph.op_def import static
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import logic, shaping, sources
from slimnet._ops.families import known_sizes
from slimnet._ops.int8.layers import layer_of
from slimnet._ops.int8.lstm import Lstm
from slimnet._ops.lstm import LstmInputs, lstm_step
from slimnet._ops.matmul import matmul
from slimnet._ops.recurrence import swap_time
from slimnet._ops.scan_tracing import scan


def _lstm(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Make a `Scan` of it."""
    given = LstmInputs.of(op, inputs)
    settings = [op.attrs[name] for name in ("forget_bias", "cell_clip", "proj_clip")]

    def step(slices: list[Tensor], carries: list[Tensor]) -> tuple[list[Any], list[Any]]:
        (x, *taken), (h, c) = slices, carries
        state = lstm_step(given._replace(x=x, h=h, c=c), *settings)
        if not taken:
            return [state[0]], list(state)
        kept = map(logic.where_v2, taken * 2, state, carries)
        return [logic.where_v2(taken[0], state[0], 0.0)], list(kept)

    with name_scope(op.name + "/"):
        sequences = [swap_time(op, given.x)]
        if given.lengths is not None:
            times = sources.constant(np.arange(known_sizes(sequences[0])[0], dtype=np.int32))
            sequences.append(shaping.expand_dims(shaping.expand_dims(times, 1) < given.lengths, 2))
        (y,), last = scan(step, sequences, [given.h, given.c], op.attrs["reverse"])
        return [swap_time(op, y), *last]


def _last_state(y: Tensor, axis: int) -> Tensor | None:
    """Return a recurrent layer's last `h`, if that is the last of `y` along an axis."""
    while y.op.type == "Transpose" and list(static(y.op.inputs[1])) == [1, 0, 2] and axis < 2:
        y, axis = y.op.inputs[0], 1 - axis
    op = y.op
    if op.type == "Pack":
        return op.inputs[-1] if axis == op.attrs["axis"] % 3 else None
    if isinstance(layer := layer_of(op), Lstm):
        is_time_major = layer.time_major
    elif op.type in ("SequenceGRU", "SequenceLSTM") and not op.attrs["reverse"]:
        is_time_major = op.attrs["time_major"]
        if not op.inputs[-1].dtype.is_floating:
            return None
    else:
        return None
    return op.outputs[1] if y.value_index == 0 and axis == (not is_time_major) else None


def _last_step(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Take a sequence's last step from the state, so that no RAM need hold the others."""
    definition: Any = op.definition
    sizes, index = known_sizes(op.inputs[0]), [x for x in definition.index(op) if x is not None]
    if len(sizes) != 3:
        return None
    taken = (
        np.atleast_1d(np.arange(size)[item]).tolist()
        for size, item in zip(sizes, index, strict=False)
    )
    cut = [(at, x) for at, x in enumerate(taken) if x != list(range(sizes[at]))]
    if len(cut) != 1 or cut[0][1] != [sizes[cut[0][0]] - 1]:
        return None
    h = _last_state(inputs[0], cut[0][0])
    return None if h is None else [shaping.reshape(h, known_sizes(op.outputs[0]), op.name)]


def _matmul(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Turn stored weights, so that the dense kernel can read them."""
    (x, weights), (turns_x, turns) = inputs, (op.attrs[k] for k in ("transpose_a", "transpose_b"))
    if turns_x or not turns or weights.op.type != "Const":
        return None
    return [matmul(x, shaping.transpose(weights, [1, 0], weights.op.name), name=op.name)]


def _with_padding(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Let a convolution take over the zeros around its input, which then need no copy."""
    pad = inputs[0].op
    if pad.type != "Pad" or op.attrs["padding"] != "VALID" or pad.inputs[1].op.type != "Const":
        return None
    amounts = np.array(static(pad.inputs[1]))
    if amounts[[0, 3]].any() or amounts.max() >= max(known_sizes(op.inputs[1])[:2]):
        return None
    attrs = op.attrs | {"padding": "EXPLICIT", "explicit_paddings": tuple(amounts.ravel().tolist())}
    return [op.definition.apply(pad.inputs[0], inputs[1], name=op.name, **attrs)]


_FIRST_RULES: dict[str, lowering.Rule] = {
    **dict.fromkeys(("Slice", "StridedSlice"), _last_step),
    "Pack": lowering.restacked,
    "Unpack": lowering.one_slice,
}
"""These need to see the recurrent layers, which `RULES` take apart."""

RULES: dict[str, lowering.Rule] = {
    **lowering.BLOCK_MOVES,
    **lowering.COMPOSITES,
    **derivatives.RULES,
    **dict.fromkeys(("Conv2D", "DepthwiseConv2dNative", "GroupedConv2D"), _with_padding),
    "AddN": lowering.pairwise_sums,
    "MatMul": _matmul,
    "SequenceLSTM": _lstm,
    "TopKV2": types.with_index_type(dtypes.int32),
}


def lowered(frozen: Frozen) -> Frozen:
    """Apply the rules to a graph of fixed sizes, or raise ValueError if it has none such."""
    for op in frozen.operations:
        fixed = (op.inputs[at] for at in op.definition.signature.static_indices(len(op.inputs)))
        counts = [shapes.count(y.sizes) for y in op.outputs]
        if None in counts or any(x.op.type != "Const" for x in fixed):
            raise ValueError(op.explain("C needs shapes that no value decides"))
        if any(y.dtype is dtypes.string for y in op.outputs):
            raise ValueError(op.explain("C cannot compute with strings"))
    for rules in (_FIRST_RULES, RULES):
        if any(op.type in rules for op in frozen.operations):
            frozen = lowering.lowered(frozen, rules)
    return frozen
