"""The integer layers that have weights, which are laid out here as their kernels read them.

No size depends on a weight or a scale, so a float network can tell what it will need in int8.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.c.loops import Nest, View, total
from slimnet._deploy.c.program import Program, Value
from slimnet._deploy.c.windows import Walk
from slimnet._graph.operation import Operation
from slimnet._ops.families import known_sizes
from slimnet._ops.int8 import layers
from slimnet._ops.int8.functions import SIGMOID_KNOTS
from slimnet._ops.int8.lstm import Lstm


class _Channels(NamedTuple):
    """A layer's arrays, with a row or a number for each output, as ``requantize`` takes them."""

    weights: Array
    bias: Array
    multipliers: Array
    shifts: Array

    @classmethod
    def of(cls, layer: layers.Product) -> _Channels:
        multiplier, shift = layer.rescaling
        # The packed form has no factor of 0, so such a channel loses its sums instead.
        is_live = multiplier > 0
        packed = 2 * np.where(is_live, multiplier, 2**30) - 2**32
        weights = layer.weights.reshape(len(layer.bias), -1) * is_live[:, None]
        shifts = (-1 - shift).astype(np.int8)
        return cls(weights, layer.bias * is_live, packed.astype(np.int32), shifts)

    def in_pairs(self, groups: int) -> _Channels:
        """Give each group an even number of channels."""
        by_group = (x.reshape(groups, -1, *x.shape[1:]) for x in self)
        padded = (np.concatenate([x, x[:, : x.shape[1] % 2]], 1) for x in by_group)
        return _Channels(*(x.reshape(-1, *x.shape[2:]) for x in padded))


def stored_levels(program: Program, name: str, layer: layers.IntegerLayer) -> Value:
    zero_points = {"input_zero": layer.inputs[0].zero_point, "zero": layer.output.zero_point}
    return program.struct(name, "levels", **zero_points, low=layer.low, high=layer.high)


def _name(op: Operation, layer: Any) -> str:
    return str(layer.name or op.name)


def _add_walking(
    program: Program, op: Operation, layer: layers.Product, kernel: str, walk: Walk,
    channels: _Channels, scratch: Value, overlaps: Any,
) -> None:  # fmt: skip
    name, terms = _name(op, layer), np.stack([channels.bias, channels.multipliers], 1)
    reads: dict[str, Any] = {
        "window": walk.stored(program, name),
        "levels": stored_levels(program, name, layer),
        "weights": program.shared(name, "weights", channels.weights),
        "terms": program.constant(name, "terms", terms.astype(np.int32)),
        "shifts": program.constant(name, "shifts", channels.shifts),
        "x": op.inputs[0],
    }
    code = f"{kernel}({', '.join(reads)}, y, scratch);"
    program.add(op, code, reads, {"y": op.outputs[0], "scratch": scratch}, overlaps, name)


def _convolve(program: Program, op: Operation, layer: layers.Product, walk: Walk) -> None:
    channels = _Channels.of(layer).in_pairs(walk.groups)
    rows = np.pad(channels.weights, [(0, 0), (0, -channels.weights.shape[1] % 4)])
    channels = channels._replace(weights=rows.reshape(-1, 2, rows.shape[1]).swapaxes(1, 2))
    overlaps = {"x": walk.overlap(1, at_once=2, copies=walk.groups == 1)}
    patches = program.block(np.int16, (2, rows.shape[1]))
    _add_walking(program, op, layer, "convolve_int8", walk, channels, patches, overlaps)


def _reads_all(walk: Walk) -> bool:
    """Tell whether there is one window, which is the whole of one image."""
    is_whole = ((x.taps, x.steps, x.pad, x.pad_after) == (x.size, 1, 0, 0) for x in walk.window)
    return walk.n_images == 1 and all(is_whole)


def convolution(program: Program, op: Operation, layer: layers.Convolution) -> None:
    walk = Walk.of(layer.window, op.inputs[0], op.outputs[0], layer.groups)
    if layer.groups == 1 and _reads_all(walk):
        _on_one_row(program, op, layer)
        return
    if not layer.is_depthwise:
        _convolve(program, op, layer, walk)
        return
    channels, taps = _Channels.of(layer), program.block(np.int32, (walk.n_taps, 2))
    channels, overlaps = channels._replace(weights=channels.weights.T), {"x": walk.overlap(1)}
    _add_walking(program, op, layer, "depthwise_int8", walk, channels, taps, overlaps)


def transposed(program: Program, op: Operation, layer: layers.TransposedConvolution) -> None:
    walk = Walk.of(layer.window, op.outputs[0], op.inputs[0])
    taps = program.block(np.int32, (walk.n_taps, 2))
    _add_walking(program, op, layer, "transpose_convolve_int8", walk, _Channels.of(layer), taps, {})


def _in_fours(rows: Array) -> Array:
    """Lay out [blocks, 4, n] for ``dot_four``, with a row for each block."""
    (n_blocks, _, n), whole = rows.shape, rows.shape[2] // 4 * 4
    head = rows[..., :whole].reshape(n_blocks, 4, n // 4, 4).swapaxes(1, 2)
    tail = rows[..., whole:].swapaxes(1, 2).reshape(n_blocks, 4 * (n - whole))
    return np.concatenate([head.reshape(n_blocks, 4 * whole), tail], 1)


def _uncentred(bias: Any, rows: Array, zero_point: int) -> Array:
    """Return the bias of a sum that does not take the zero point from its inputs."""
    return np.asarray(bias - zero_point * rows.sum(-1, dtype=np.int64)).astype(np.int32)


def dense(program: Program, op: Operation, layer: layers.Dense) -> None:
    if (n_rows := math.prod(known_sizes(op.inputs[0])[:-1])) == 1:
        _on_one_row(program, op, layer)
    else:
        _convolve(program, op, layer, Walk.along(n_rows, *layer.weights.shape[::-1]))


def _on_one_row(program: Program, op: Operation, layer: layers.Product) -> None:
    rows, bias, multipliers, shifts = _Channels.of(layer)
    (n_outputs, n_inputs), name = rows.shape, _name(op, layer)
    whole, n_scales = n_outputs // 4 * 4, len(layer.weight_scales)
    weights = np.append(_in_fours(rows[:whole].reshape(whole // 4, 4, n_inputs)), rows[whole:])
    reads: dict[str, Any] = {
        "levels": stored_levels(program, name, layer),
        "weights": program.shared(name, "weights", weights),
        "bias": program.constant(name, "bias", _uncentred(bias, rows, layer.inputs[0].zero_point)),
        "multipliers": program.constant(name, "multipliers", multipliers[:n_scales]),
        "shifts": program.constant(name, "shifts", shifts[:n_scales]),
    }
    code = f"dense_int8({n_inputs}, {n_outputs}, {', '.join(reads)}, {int(n_scales > 1)}, x, y);"
    program.add(op, code, reads | {"x": op.inputs[0]}, {"y": op.outputs[0]}, name=name)


def matrix_product(program: Program, op: Operation, layer: layers.MatrixProduct) -> None:
    """Add a product whose left matrices are not transposed."""
    (left, right), (y,) = op.inputs, op.outputs
    (*stack, rows, columns), depth = known_sizes(y), known_sizes(left)[-1]
    down, across = (1, depth) if layer.transposed[1] else (columns, 1)
    multiplier, shift = map(int, layer.rescaling)
    reads: dict[str, Any] = {"left": left, "right": right}
    reads["levels"] = stored_levels(program, op.name, layer)
    reads["product"] = program.struct(
        op.name, "product", rows=rows, depth=depth, columns=columns, down=down, across=across,
        right_zero=layer.inputs[1].zero_point, multiplier=multiplier, shift=shift,
    )  # fmt: skip
    views = (View.of(known_sizes(x)) for x in (left, right, y))
    nest = Nest(*(view.axes(range(len(view.sizes) - 2)).spread(stack) for view in views))
    matrices = ", ".join(map(total, ("left", "right", "y"), nest.places))
    code = nest.around(f"multiply_matrices_int8(product, levels, {matrices}, column);")
    program.add(op, code, reads, {"column": program.block(np.int16, (depth,)), "y": y})


def _lstm_constants(program: Program, name: str, layer: Lstm) -> dict[str, Value]:
    sides = [x.swapaxes(0, 1) for x in (layer.weights, layer.recurrent_weights)]
    zero_points = layer.inputs[0].zero_point, layer.output.zero_point
    bias = np.concatenate(list(map(_uncentred, (layer.bias.T, 0), sides, zero_points)), 1)
    factors = [*np.stack(layer.gate_rescaling, -1).reshape(8, 2), *layer.rescalings]
    low, high = layer.cell_limits
    return {
        "lstm": program.struct(
            name, "lstm", inputs=sides[0].shape[2], units=len(bias), cell_low=low, cell_high=high,
            cell_exponent=layer.cell_exponent, zero=layer.output.zero_point,
        ),
        "weights": program.shared(name, "weights", np.concatenate(list(map(_in_fours, sides)), 1)),
        "bias": program.constant(name, "bias", bias),
        "factors": program.constant(name, "factors", np.array(factors, np.int32)),
        "knots": program.shared("sigmoid", "knots", SIGMOID_KNOTS.astype(np.uint16)),
    }  # fmt: skip


def lstm(program: Program, op: Operation, layer: Lstm, keeps_steps: bool) -> None:
    """Add a loop over the steps. Unless it `keeps_steps`, only the last state is written."""
    (x, *state), (y, h, c), name = op.inputs, op.outputs, _name(op, layer)
    (n_examples, n_units), n_inputs = known_sizes(h), known_sizes(x)[2]
    n_steps = known_sizes(x)[not layer.time_major]
    row = f"t * {n_examples} + i" if layer.time_major else f"i * {n_steps} + t"
    constants = _lstm_constants(program, name, layer)
    first = ["memcpy(h, first_h, {0});", "memcpy(c, first_c, 2 * {0});"]
    if not state:
        first = [f"memset(h, {layer.output.zero_point}, {{0}});", "memset(c, 0, 2 * {0});"]
    lines = [
        *(line.format(n_examples * n_units) for line in first),
        f"for (int32_t i = 0; i < {n_examples}; i++, h += {n_units}, c += {n_units})",
        f"    for (int32_t t = 0; t < {n_steps}; t++) {{",
        f"        const int32_t row = {row};",
        f"        lstm_int8({', '.join(constants)}, x + row * {n_inputs}, h, c, next);",
        f"        memcpy(h, next, {n_units});",
        *[f"        memcpy(y + row * {n_units}, next, {n_units});"] * keeps_steps,
        "    }",
    ]
    reads: dict[str, Any] = {
        **constants,
        "x": x,
        **dict(zip(("first_h", "first_c"), state, strict=False)),
    }
    writes: dict[str, Any] = {"h": h, "c": c, "next": program.block(np.int8, (n_units,))}
    overlaps = {}
    if keeps_steps:
        writes["y"] = y
        if n_examples == 1:
            walk = Walk.along(n_steps, n_inputs, n_units)
            overlaps["x"] = walk.overlap(1, copies=True)._replace(lag=None)
    program.add(op, "\n".join(lines), reads, writes, overlaps, name)
