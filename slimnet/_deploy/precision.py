"""Finds where float32 would lose what a float64 graph computes.

No data is at hand, but the graph describes it: one that subtracts `m` and divides by `s` expects
numbers near `m` that differ by about `s`. So does one that ends by undoing that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from slimnet._base import dtypes
from slimnet._graph.op_def import constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._network.layers import is_move
from slimnet._ops.families import Function, Product

if TYPE_CHECKING:
    from slimnet._deploy.frozen import Frozen

_FLOAT32 = np.finfo(np.float32)
# The part of its spread by which rounding may move a number.
_TOLERANCE = 1e-3
# The input that holds the weights, of which the first rows read the data.
_KERNELS = {"SequenceGRU": 2, "SequenceLSTM": 3}


class FarShift(NamedTuple):
    """A shift that is too far for float32 to keep the spread around it."""

    size: float
    spread: float
    is_last: bool


def _operands(op: Operation, *types: str) -> tuple[Tensor, Any] | None:
    """Return the computed and the constant operand of an op of one of these types."""
    for x, other in (op.inputs, op.inputs[::-1]) if op.type in types else ():
        if (value := constant_value(other)) is not None:
            return x, np.abs(value)
    return None


def _shifted(op: Operation) -> tuple[Tensor, Any] | None:
    return _operands(op, "AddV2", "Sub", "BiasAdd")


def _is_layer(op: Operation) -> bool:
    return bool(op.definition.layer_forms(op)) or op.type == "Scan"


def _is_curved(op: Operation) -> bool:
    """Tell the functions, such as tanh and sin, that change over a distance of about 1."""
    return isinstance(op.definition, Function) and op.type not in ("Relu", "Abs", "Neg")


def _gain(op: Operation) -> Any:
    """Return by how much an op multiplies the differences in its data, or None if not known."""
    if scaled := _operands(op, "Mul", "RealDiv"):
        return scaled[1] if op.type == "Mul" else 1 / scaled[1] if scaled[0] is op.inputs[0] else 0
    if isinstance(op.definition, Product) and (weights := constant_value(op.inputs[1])) is not None:
        for form in op.definition.layer_forms(op):
            reads = form.writes if form.reads is None else form.reads
            return np.abs(np.moveaxis(weights, reads, 0)).reshape(weights.shape[reads], -1).max(1)
    if op.type in _KERNELS and (kernel := constant_value(op.inputs[_KERNELS[op.type]])) is not None:
        return np.abs(kernel[: op.inputs[0].shape[-1]]).max(1)
    return 1 if _is_curved(op) or op.type == "Scan" else None


def _spread_before(x: Tensor) -> Any:
    """Return about how much float32 results vary, by the scale or the layer that ends them."""
    while x.op.type in ("Cast", "Relu") or x.op.definition.moves_values or _shifted(x.op):
        x = (_shifted(x.op) or x.op.inputs)[0]
    if _operands(x.op, "Mul", "RealDiv"):
        return _gain(x.op)
    for form in x.op.definition.layer_forms(x.op) if isinstance(x.op.definition, Product) else ():
        if (weights := constant_value(x.op.inputs[form.weights])) is not None:
            by_output = np.moveaxis(weights, form.writes, 0)
            return np.abs(by_output).reshape(len(by_output), -1).max(1)
    return 1.0


def _gains_after(y: Tensor, frozen: Frozen) -> Iterator[tuple[Operation, Any]]:
    waiting, seen = [y], set()
    while waiting:
        x = waiting.pop()
        for op in filter(None, frozen.readers_of(x)):
            if (gain := _gain(op)) is not None:
                # Past a change of channels, no gain can be matched with its own shift.
                fits = x is y or (np.ndim(gain) == 1 and x.shape[-1:] == y.shape[-1:])
                yield op, gain if fits else np.min(gain)
            elif op not in seen and (
                is_move(op) or op.type == "Cast" or _operands(op, "AddV2", "Sub")
            ):
                seen.add(op)
                waiting += op.outputs


def _worst(sizes: Any, spreads: Any, is_last: bool) -> FarShift | None:
    size, spread = np.broadcast_arrays(sizes, spreads)
    ratios = np.where(np.isfinite(size) & (spread > 0), size * _FLOAT32.eps / 2 / spread, 0)
    if ratios.max(initial=0) <= _TOLERANCE:
        return None
    return FarShift(size.flat[ratios.argmax()], spread.flat[ratios.argmax()], is_last)


@np.errstate(all="ignore")
def far_shifts(frozen: Frozen) -> dict[Operation, FarShift]:
    """Return the float64 ops that add a constant around which float32 would lose digits."""
    # A scale gives a spread of 1 only to what goes on into the network. Outputs have any units.
    inward: set[Tensor] = set()
    for op in reversed(frozen.operations):
        if _is_layer(op) or _is_curved(op) or not inward.isdisjoint(op.outputs):
            inward.update(op.inputs)
    found: dict[Operation, FarShift] = {}
    learned: set[Tensor] = set()
    for op in frozen.operations:
        if _is_layer(op) or not learned.isdisjoint(op.inputs):
            learned.update(op.outputs)
        shifted = _shifted(op)
        if shifted is None or shifted[0].dtype is not dtypes.float64:
            continue
        (x, sizes), y = shifted, op.outputs[0]
        shifts = [
            _worst(sizes, np.divide(1.0, gain), False)
            for reader, gain in _gains_after(y, frozen)
            if reader.outputs[0] in inward
            or _is_curved(reader)
            or (y not in learned and not _is_layer(reader))
        ]
        if y not in inward and _operands(x.op, "Mul", "RealDiv"):
            shifts.append(_worst(sizes, _gain(x.op), True))
        elif y not in inward and x.op.type == "Cast" and x in learned:
            # The origin of a float32 model, which is in float64 for the sake of these digits.
            spreads = _spread_before(x)
            fits = np.shape(spreads) == sizes.shape
            shifts.append(_worst(sizes, spreads if fits else np.min(spreads), True))
        if shift := next(filter(None, shifts), None):
            found[op] = shift
    return found


def _check_range(op: Operation) -> None:
    is_product = op.type in ("Mul", "RealDiv") or _is_layer(op)
    for x in op.inputs if is_product else ():
        value = constant_value(x) if x.dtype is dtypes.float64 else None
        most = 0 if value is None else np.abs(value[np.isfinite(value)]).max(initial=0)
        if most > _FLOAT32.max or 0 < most < _FLOAT32.tiny:
            raise ValueError(op.explain(f"its factor of {most:.3g} is out of float32's range"))


def check_precision(frozen: Frozen, is_narrowed: Callable[[Operation], bool], why: str) -> None:
    """Raise ValueError if running some of the ops in float32 would change the result."""
    rounded: set[Tensor] = set()
    shifts = far_shifts(frozen)
    for op in frozen.operations:
        if op.type != "Const" and is_narrowed(op):
            _check_range(op)
        elif rounded.isdisjoint(op.inputs):
            continue
        rounded.update(op.outputs)
        shift = shifts.get(op)
        if shift and (is_narrowed(op) or not shift.is_last):
            raise ValueError(
                f"{op.name} works on numbers near {shift.size:.3g} with a spread of "
                f"{shift.spread:.3g}, but {why}, which rounds them by up to "
                f"{shift.size * _FLOAT32.eps / 2:.2g}. Subtract that offset from the data before "
                "training, or export to .pb, which keeps float64"
            )
