"""The op that makes a network of floats a quantized one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import Array
from slimnet._graph.channel_flow import Flow
from slimnet._graph.op_def import REQUIRED, Gradients, OpDef, Shapes, constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import activations, arithmetic, sources, unary
from slimnet._ops.families import tie_broadcast
from slimnet._ops.int8.grid import Grid

END_TYPES = "", "float32", "int8", "uint8"


class Stored(NamedTuple):
    """How the constants of a layer are kept as integers.

    Attributes
    ----------
    scales : array of float32
        Of its weights or its constant operand: one, or one for each output channel. An LSTM has a
        column: four for its input's weights, four for its recurrent ones, and one for its cells.
    zero_point : int
        That of a constant operand. The weights of a product have none.
    residue : array of int32
        What a file's bias has beyond the 24 bits of the float that stands for it.
    """

    scales: Array = np.zeros(0, np.float32)
    zero_point: int = 0
    residue: Array = np.zeros(1, np.int32)

    @classmethod
    def spanning(cls, operand: Array) -> Stored:
        """Return the finest grid that holds a constant operand."""
        grid = Grid.spanning(operand.min(initial=0), operand.max(initial=0))
        return cls(np.array([grid.scale], np.float32), grid.zero_point)


class FakeQuant(OpDef):
    """Rounds floats to a grid of int8. The gradient passes wherever they are within its range.

    What lies between such ops is one layer of the integer network. The one behind a layer also
    holds its `Stored`, so the layer's own ops stay as they are, and a cut slices the scales. At an
    end of the network, ``end_type`` is the type in which a file had that end.
    """

    inputs = "x:T scales:float32 residue:int32"
    attrs = {"scale": REQUIRED, "zero_point": 0, "stored_zero_point": 0, "end_type": ""}

    def infer(self, op: Operation) -> Shapes:
        scale, *zero_points, end_type = (op.attrs[name] for name in self.attrs)
        if not (isinstance(scale, float) and np.finfo(np.float32).tiny <= scale < math.inf):
            raise ValueError(f"the scale must be positive and finite, not {scale!r:.80}")
        if not all(-128 <= each <= 127 for each in zero_points) or end_type not in END_TYPES:
            raise ValueError(
                f"the zero points {zero_points} or the type {end_type!r:.80} are wrong"
            )
        return [op.inputs[0].sizes]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        scale, zero_point, _ = grid_of(op)
        return xp.clip(xp.rint(arrays[0] / scale), -128 - zero_point, 127 - zero_point) * scale

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        scale, zero_point, _ = grid_of(op)
        steps = unary.round_half_even(op.inputs[0] / scale)
        return [arithmetic.clip_by_value(steps, -128 - zero_point, 127 - zero_point) * scale]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        scale, zero_point, _ = grid_of(op)
        # Relu6's gradient passes from 0 to 6, so the range is mapped to that.
        place = op.inputs[0] * (6 / 256 / scale) + (128.5 + zero_point) * 6 / 256
        return [activations.Relu6Grad.apply(grads[0], place)]

    def channels(self, op: Operation, flow: Flow) -> None:
        (x, *stored), y = op.inputs, op.outputs[0]
        tie_broadcast(flow, x, y)
        for each in stored:
            if (each.shape[-1:].num_elements() or 0) > 1:
                flow.tie_axes(each, -1, y, -1)


class FakeQuantWeights(sources.Identity):
    """Rounds weights to multiples of their scales, in a training step. All the gradient passes.

    It counts as a view, so that the layer's weights are still known to be its variable.
    """

    inputs = "x:T scales:T"
    accepts, moves_values = dtypes.FLOATS, False

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.rint(arrays[0] / arrays[1]) * arrays[1]

    def lower(self, op: Operation) -> Sequence[Tensor]:
        x, scales = op.inputs
        return [unary.round_half_even(x / scales) * scales]


def fake_quant(
    x: Tensor, grid: Grid, stored: Stored | None = None, end_type: str = "", name: str | None = None
) -> Tensor:
    """Add a `FakeQuant`."""
    scales, stored_zero_point, residue = stored or Stored()
    scale, zero_point, _ = grid.as_type("int8")
    name = name or f"{x.op.name}/int8"
    return FakeQuant.apply(
        x, sources.constant(scales, "float32", name=f"{name}/scales"),
        sources.constant(residue, "int32", name=f"{name}/residue"), name=name, scale=float(scale),
        zero_point=int(zero_point), stored_zero_point=int(stored_zero_point), end_type=end_type,
    )  # fmt: skip


def grid_of(op: Operation) -> Grid:
    """Return the grid of a `FakeQuant`."""
    return Grid(op.attrs["scale"], op.attrs["zero_point"])


def stored_of(op: Operation) -> Stored:
    """Return what a `FakeQuant` holds for the layer before it."""
    scales, residue = map(constant_value, op.inputs[1:])
    if scales is None or residue is None or not np.all((scales >= 0) & (scales < math.inf)):
        raise ValueError(op.explain("its scales must be constant, finite and not negative"))
    return Stored(scales, op.attrs["stored_zero_point"], residue)
