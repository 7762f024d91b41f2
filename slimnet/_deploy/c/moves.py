"""Ops that only pick and arrange numbers, of any type."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import accumulate, starmap
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.c.library import for_type
from slimnet._deploy.c.loops import Nest, View, merged, scaled, total
from slimnet._deploy.c.program import Overlap, Program, Value
from slimnet._deploy.c.syntax import literal
from slimnet._graph.op_def import static
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.families import known_sizes
from slimnet._ops.resize import resize_taps

_SHORTEST_MEMCPY = 16


def _view(x: Tensor) -> View:
    return View.of(known_sizes(x))


def _along(view: View, axis: int, start: int, count: int) -> View:
    return view.part([*[slice(None)] * (axis % len(view.sizes)), slice(start, start + count)])


def copying(to: View, source: View, name: str = "x") -> str:
    """Return statements that copy to a view of ``y``."""
    if 0 in to.sizes:
        return ""
    to, source = merged([to, source])
    if to.strides[-1:] == source.strides[-1:] == (1,) and to.sizes[-1] >= _SHORTEST_MEMCPY:
        nest = Nest(*(view.axes(range(len(to.sizes) - 1)) for view in (to, source)))
        y, x = map(total, ("y", name), nest.places)
        return nest.around(f"memmove({y}, {x}, {to.sizes[-1]} * sizeof *y);")
    nest = Nest(to, source)
    return nest.around(f"y[{nest.places[0]}] = {name}[{nest.places[1]}];")


def _overlaps(to: View, source: View, x: Tensor, name: str = "x") -> dict[str, Overlap]:
    """Return how such a copy can lie over `x`, if it goes through that from start to end."""
    sizes, strides, _ = merged([source])[0]
    reaches = accumulate(
        ((n - 1) * step for n, step in zip(sizes[::-1], strides[::-1], strict=True)), initial=0
    )
    if any(step <= reach for step, reach in zip(strides[::-1], reaches, strict=False)):
        return {}
    gains = (max(a - b, 0) * (n - 1) for n, a, b in zip(*to[:2], source.strides, strict=True))
    return {name: Overlap(max(to.offset - source.offset + sum(gains), 0) * x.dtype.size)}


def _take(program: Program, op: Operation, y: Tensor, x: Tensor, view: View) -> None:
    """Let `y` be the elements of a view of `x`, which costs nothing if that is all of it."""
    if merged([view]) == merged([_view(x)]):
        program.alias(y, x)
    else:
        to = View.of(view.sizes)
        program.add(op, copying(to, view), {"x": x}, {"y": y}, _overlaps(to, view, x))


def _slice(program: Program, op: Operation) -> None:
    definition: Any = op.definition
    index = [item for item in definition.index(op) if item is not None]
    _take(program, op, op.outputs[0], op.inputs[0], _view(op.inputs[0]).part(index))


def _split(program: Program, op: Operation) -> None:
    x, start = op.inputs[op.type == "Split"], 0
    is_unpack = op.type == "Unpack"
    axis = op.attrs["axis"] if is_unpack else static(op.inputs[0 if op.type == "Split" else 2])
    if is_unpack and math.prod(known_sizes(x)[:axis]) == 1:
        stack = program.value(x)._replace(sizes=(len(op.outputs), *known_sizes(op.outputs[0])))
        program.values |= {y: stack.slice(at) for at, y in enumerate(op.outputs)}
        return
    for y in op.outputs:
        count = 1 if is_unpack else known_sizes(y)[axis]
        _take(program, op, y, x, _along(_view(x), axis, start, count))
        start += count


def _transpose(program: Program, op: Operation) -> None:
    x, order = op.inputs
    _take(program, op, op.outputs[0], x, _view(x).axes(static(order)))


def _broadcast(program: Program, op: Operation) -> None:
    x, y = op.inputs[op.type == "Fill"], op.outputs[0]
    _take(program, op, y, x, _view(x).spread(known_sizes(y)))


def _tile(program: Program, op: Operation) -> None:
    x, counts = op.inputs[0], static(op.inputs[1])
    pairs = list(zip(counts, known_sizes(x), strict=True))
    view = View.of([n for _, size in pairs for n in (1, size)]).spread(sum(pairs, ()))
    _take(program, op, op.outputs[0], x, view)


def _join(program: Program, op: Operation) -> None:
    is_pack, y = op.type == "Pack", op.outputs[0]
    axis = op.attrs["axis"] if is_pack else static(op.inputs[-1])
    outer, *inner = _around(y, axis)
    whole, parts = View.of((outer, math.prod(inner))), list[Value]()
    for x in map(program.value, op.inputs if is_pack else op.inputs[:-1]):
        last = parts[-1] if parts and outer == 1 else None
        if last and (last.home, last.offset + last.size) == (x.home, x.offset):
            parts[-1] = last._replace(sizes=(last.size + x.size,))
        else:
            parts.append(x)
    counts = [x.size // outer for x in parts]
    starts = list(accumulate(counts, initial=0))
    # The largest part goes first, so the result can lie over it.
    order = sorted(range(len(parts)), key=lambda at: -counts[at])
    copies = [
        (_along(whole, 1, starts[at], counts[at]), View.of((outer, counts[at])), f"x{at}")
        for at in order
    ]
    code = "\n".join(filter(None, starmap(copying, copies)))
    reads = {f"x{at}": x for at, x in enumerate(parts)}
    program.add(op, code, reads, {"y": y}, _overlaps(*copies[0][:2], y, copies[0][2]))


def _scalar(x: Tensor, name: str, reads: dict[str, Tensor | Value]) -> str:
    """Return a constant as a literal, or else note that it is read."""
    if x.op.type == "Const":
        return literal(np.ravel(x.op.attrs["value"])[0], x.dtype.numpy)
    reads[name] = x
    return f"*{name}"


def _filling(view: View, number: str) -> str:
    nest = Nest(view)
    return "" if 0 in view.sizes else nest.around(f"y[{nest.places[0]}] = {number};")


def _fill_like(program: Program, op: Operation) -> None:
    y = op.outputs[0]
    program.add(op, _filling(_view(y), str(int(op.type == "OnesLike"))), {}, {"y": y})


def _pad(program: Program, op: Operation) -> None:
    x, y = op.inputs[0], op.outputs[0]
    reads: dict[str, Tensor | Value] = {"x": x}
    number = _scalar(op.inputs[2], "fill", reads) if op.type == "PadV2" else "0"
    middle, margins = _view(y), []
    for axis, (before, after) in enumerate(static(op.inputs[1])):
        size = known_sizes(x)[axis]
        margins += [_along(middle, axis, 0, before), _along(middle, axis, before + size, after)]
        middle = _along(middle, axis, before, size)
    lines = copying(middle, _view(x)), *(_filling(margin, number) for margin in margins)
    overlaps = _overlaps(middle, _view(x), x)
    program.add(op, "\n".join(filter(None, lines)), reads, {"y": y}, overlaps)


def _around(x: Tensor, axis: int) -> tuple[int, int, int]:
    """Return how many elements lie before an axis, along it, and after it."""
    sizes = known_sizes(x)
    axis %= len(sizes)
    return math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])


def _gather(program: Program, op: Operation) -> None:
    (x, indices, axis), y = op.inputs, op.outputs[0]
    outer, n, inner = _around(x, static(axis))
    sizes = outer, math.prod(known_sizes(indices))
    views = View(sizes, (sizes[1] * inner, inner)), View(sizes, (n * inner, 0)), View(sizes, (0, 1))
    nest = Nest(*views)
    to, row, at = nest.places
    source = total(
        row, scaled(for_type(f"within_T(indices[{at}], {n})", indices.dtype.numpy), inner)
    )
    code = f"memcpy({total('y', to)}, x + {source}, {inner} * sizeof *y);"
    code = f"y[{to}] = x[{source}];" if inner == 1 else code
    program.add(op, nest.around(code), {"x": x, "indices": indices}, {"y": y})


def _one_hot(program: Program, op: Operation) -> None:
    (x, _, on, off), y = op.inputs, op.outputs[0]
    sizes, reads = _around(y, op.attrs["axis"]), dict[str, Tensor | Value](x=x)
    nest = Nest(View.of(sizes), View(sizes, (sizes[2], 0, 1)), View(sizes, (0, 1, 0)))
    to, at, index = nest.places
    choice = f"{_scalar(on, 'on', reads)} : {_scalar(off, 'off', reads)}"
    program.add(
        op, nest.around(f"y[{to}] = (int64_t)x[{at}] == {index} ? {choice};"), reads, {"y": y}
    )


def resampling(x: Tensor, y: Tensor) -> tuple[Nest, str, str, str, str]:
    """Return loops over a resized image, and their places.

    Those are in the result, in the input's first pixel, among the rows and among the columns.
    """
    sizes, image = known_sizes(y), _view(x).strides
    strides = (image[0], 0, 0, 1), (0, 1, 0, 0), (0, 0, 1, 0)
    nest = Nest(View.of(sizes), *(View(sizes, each) for each in strides))
    to, first, row, column = nest.places
    return nest, to, first, row, column


def resizing_overlap(x: Tensor, y: Tensor, first_rows: Array) -> dict[str, Overlap]:
    """Return how those loops can lie over the input, given the first row that each row reads."""
    (n_images, *_), (image, row, *_), _ = _view(x)
    needed = np.ravel(np.arange(n_images)[:, None] * image + first_rows * row)
    written = np.arange(1, len(needed) + 1) * _view(y).strides[1]
    return {"x": Overlap(int((written - needed).max(initial=0)) * x.dtype.size)}


def _resize(program: Program, op: Operation) -> None:
    x, y, is_linear = op.inputs[0], op.outputs[0], op.type == "ResizeBilinear"
    reads, overlaps = dict[str, Tensor | Value](x=x), dict[str, Overlap]()
    for axis, role in enumerate(("rows", "columns"), 1):
        taps = resize_taps(known_sizes(x)[axis], known_sizes(y)[axis], is_linear, **op.attrs)
        offsets = (taps.indices.T * _view(x).strides[axis]).astype(np.int32)
        reads[role] = program.constant(op.name, role, offsets)
        overlaps = resizing_overlap(x, y, taps.indices[0]) if axis == 1 else overlaps
        if is_linear:
            shares = taps.weights[1].astype(x.dtype.numpy)
            reads[f"{role}_share"] = program.constant(op.name, f"{role}_share", shares)
    nest, to, first, row, column = resampling(x, y)
    code = f"y[{to}] = x[{total(first, f'rows[{row}]', f'columns[{column}]')}];"
    if is_linear:
        places = ", ".join(
            total(k, scaled(at, 2)) for k, at in (("rows", row), ("columns", column))
        )
        shares_text = f"rows_share[{row}], columns_share[{column}]"
        code = for_type(
            f"y[{to}] = blend_T({total('x', first)}, {places}, {shares_text});", x.dtype.numpy
        )
    program.add(op, nest.around(code), reads, {"y": y}, overlaps)


TRANSLATIONS: dict[str, Callable[[Program, Operation], None]] = {
    **dict.fromkeys(("BroadcastTo", "Fill"), _broadcast),
    **dict.fromkeys(("ConcatV2", "Pack"), _join),
    **dict.fromkeys(("OnesLike", "ZerosLike"), _fill_like),
    **dict.fromkeys(("Pad", "PadV2"), _pad),
    **dict.fromkeys(("ResizeBilinear", "ResizeNearestNeighbor"), _resize),
    **dict.fromkeys(("Slice", "StridedSlice"), _slice),
    **dict.fromkeys(("Split", "SplitV", "Unpack"), _split),
    **dict.fromkeys(
        ("ExpandDims", "Reshape", "Squeeze"),
        lambda program, op: program.alias(op.outputs[0], op.inputs[0]),
    ),
    "GatherV2": _gather,
    "OneHot": _one_hot,
    "Tile": _tile,
    "Transpose": _transpose,
}
