"""The attributes of convolutions, pools and resizes, which state their padding or their scale.

Where a size is open, each of its remainders by the stride may call for another padding.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from slimnet._base.windows import Slide
from slimnet._deploy.exporting.lowering import Built
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.open_sizes import OpenSizeError, SizeTracker, quotient
from slimnet._graph.op_def import ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import arithmetic, joining, logic, shaping, slicing, sliding, sources
from slimnet._ops.families import known_sizes

# Stands for an open size. Any that a window fits into would do.
_LARGE = 1 << 20


def _taps(op: Operation) -> Sequence[int]:
    taps: Sequence[int] = (
        op.attrs["ksize"][1:3] if "ksize" in op.attrs else known_sizes(op.inputs[1])[:2]
    )
    return taps


def _walk(op: Operation, axis: int, size: int) -> Slide:
    walk = sliding.slides(
        op.attrs, (1, *[size if at == axis else None for at in (0, 1)]), _taps(op)
    )[axis]
    assert walk is not None
    return walk


def _walks(op: Operation, axis: int) -> list[Slide]:
    """Return the walk along an axis, or one for each remainder of an open size."""
    size, stride = ranked(op.inputs[0])[1 + axis], op.attrs["strides"][1 + axis]
    return [_walk(op, axis, n) for n in ([size] if size else range(_LARGE, _LARGE + stride))]


def _is_stated(op: Operation) -> bool:
    """Tell whether one padding serves every size."""
    return all(len({walk.pad for walk in _walks(op, axis)}) == 1 for axis in (0, 1))


def _leaves_gaps(op: Operation) -> bool:
    return any(n < step - 1 for n, step in zip(_taps(op), op.attrs["strides"][1:3], strict=True))


def window_of(op: Operation) -> dict[str, Any]:
    """Return the attributes of a convolution or a pool."""
    walks = [_walks(op, axis) for axis in (0, 1)]
    attrs = {"kernel_shape": _taps(op), "strides": op.attrs["strides"][1:3]}
    if _is_stated(op):
        after = [max(walk.pad_after for walk in each) for each in walks]
        return attrs | {"pads": [each[0].pad for each in walks] + after}
    if _leaves_gaps(op):
        raise OpenSizeError("runtimes disagree on where SAME puts windows that leave pixels out")
    return attrs | {"auto_pad": "SAME_UPPER"}


def with_stated_padding(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Pad in the graph where ONNX Runtime cannot work the padding out, as with a dilation."""
    if _is_stated(op) or not (_leaves_gaps(op) or max(op.attrs["dilations"]) > 1):
        return None
    x, filters = inputs
    paddings: list[Any] = [[0, 0], [0, 0]]
    for axis in (0, 1):
        walk = _walk(op, axis, _LARGE)
        overhang = (walk.taps - 1) * walk.dilation - (shaping.shape(x)[1 + axis] - 1) % walk.stride
        total = arithmetic.maximum(overhang, 0)
        paddings.insert(-1, [total // 2, total - total // 2])
    attrs = op.attrs | {"padding": "VALID"}
    return [op.definition.apply(joining.pad(x, paddings), filters, name=op.name, **attrs)]


def _stand_in(op: Operation, axis: int, tracker: SizeTracker) -> int | None:
    """Return a transposed convolution's size, or a stand-in if it grows in step with its input."""
    if size := ranked(op.outputs[0])[1 + axis]:
        return size
    stride, excess = op.attrs["strides"][1 + axis], 0
    size_in, size_out = (tracker.sizes(x)[1 + axis] for x in (op.inputs[2], op.outputs[0]))
    if isinstance(size_out, int):
        return size_out
    total = size_out.symbols[0].source.op
    if size_out == tracker.number(total.outputs[0]) and total.type == "AddV2":
        size_out, excess = map(tracker.number, total.inputs)  # type: ignore[assignment]
    is_linear = size_out == size_in * stride and isinstance(excess, int)
    return _LARGE * stride + excess if is_linear else None


def transposed_window_of(op: Operation, tracker: SizeTracker) -> dict[str, Any] | None:
    """Return the attributes of a transposed convolution, or None if they depend on a size."""
    sizes = [_stand_in(op, axis, tracker) for axis in (0, 1)]
    walks = [_walk(op, axis, size) for axis, size in enumerate(sizes) if size]
    if len(walks) < 2:
        return None
    unreached = (walk.size - 1 - walk.pixel(walk.steps - 1, walk.taps - 1) for walk in walks)
    return {
        "kernel_shape": _taps(op),
        "strides": op.attrs["strides"][1:3],
        "dilations": op.attrs["dilations"][1:3],
        "pads": [walk.pad for walk in walks] + [walk.pad_after for walk in walks],
        "output_padding": [max(count, 0) for count in unreached],
    }


def cropped_afterwards(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Write a transposed convolution to a size that a run decides as a slice of the largest."""
    if transposed_window_of(op, frozen.tracker) is not None:
        return None
    wanted, filters, x = inputs
    sizes: list[Any] = [shaping.shape(x)[0]]
    index = [slice(None)]
    for axis in (0, 1):
        walk, steps = _walk(op, axis, _LARGE), shaping.shape(x)[1 + axis]
        span = (walk.taps - 1) * walk.dilation + 1
        before: Any = walk.pad
        sizes.append(steps * walk.stride + (span - 1))
        if op.attrs["padding"] == "SAME":
            overhang = (steps - 1) * walk.stride + span - wanted[1 + axis]
            before = arithmetic.maximum(overhang, 0) // 2
        index.append(slice(before, before + wanted[1 + axis]))
    attrs = op.attrs | {"padding": "VALID", "explicit_paddings": ()}
    whole = op.definition.apply([*sizes, ranked(filters)[2]], filters, x, name=op.name, **attrs)
    return [slicing.getitem(whole, tuple(index), op.name)]


def growth_of(op: Operation, tracker: SizeTracker) -> list[Any]:
    """Return how many times a resize enlarges each axis, or None where that is not whole."""
    old, new = (tracker.sizes(x)[1:3] for x in (op.inputs[0], op.outputs[0]))
    return [n if isinstance(n, int) else None for n in map(quotient, new, old)]


def nearest_by_index(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Pick the pixels of a resize to open sizes as `resize_taps` does, unless it only repeats."""
    (x, sizes), growth = inputs, growth_of(op, frozen.tracker)
    aligns, is_centred = op.attrs["align_corners"], op.attrs["half_pixel_centers"]
    # A larger factor may have a reciprocal that rounds down, which moves the pixels on a border.
    if x.dtype.name == "float32" and not aligns and set(growth) <= set(range(1, 33)):
        return None
    for axis in (2, 1):
        old, new = (logic.cast(n, "float32") for n in (shaping.shape(x)[axis], sizes[axis - 1]))
        scale = (old - 1) / arithmetic.maximum(new - 1, 1) if aligns else old / new
        centres = logic.cast(sources.arange(sizes[axis - 1]), "float32") + 0.5 * is_centred
        positions = arithmetic.minimum(centres * scale + 0.5 * aligns, old - 1)
        x = slicing.gather(x, logic.cast(positions, "int32"), axis=axis)
    return [x]
