"""Reads a quantized file as one of floats, with an operator that rounds after each of its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.constants import FIXED, constant
from slimnet._deploy.importing.variables import as_value_errors
from slimnet._deploy.tflite import names
from slimnet._deploy.tflite.read.operands import Operands, dequantized
from slimnet._formats.tflite import ABSENT, LiteModel, LiteOperator, LiteTensor, Subgraph
from slimnet._graph.operation import Tensor
from slimnet._ops import arithmetic, gated, logic, slicing, unary
from slimnet._ops.fake_quant import Stored, fake_quant
from slimnet._ops.int8.functions import FIXED_GRIDS
from slimnet._ops.int8.grid import Grid
from slimnet._quantization.parameters import bias_as_floats, least_scales
from slimnet._quantization.patterns import table_of

_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
# The places of the data and the bias, and the axis of the weights that runs over the outputs.
_PRODUCTS = {
    "CONV_2D": (0, 2, 0),
    "DEPTHWISE_CONV_2D": (0, 2, 3),
    "FULLY_CONNECTED": (0, 2, 0),
    "TRANSPOSE_CONV": (2, 3, 0),
}
# The runtimes do not look at the scales of these, and so differ if those do.
_SAME_GRID = frozenset(
    """AVERAGE_POOL_2D BATCH_TO_SPACE_ND DEPTH_TO_SPACE EXPAND_DIMS GATHER MAX_POOL_2D MIRROR_PAD
    PAD PADV2 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE SPACE_TO_BATCH_ND
    SPACE_TO_DEPTH SQUEEZE STRIDED_SLICE TRANSPOSE""".split()  # noqa: SIM905
)
_FIXED = {names.PLAIN.get(ours, "SOFTMAX"): grid for ours, grid in FIXED_GRIDS.items()}


def grid_of(tensor: LiteTensor) -> Grid | None:
    """Return the grid of a tensor that has one scale, or None if it is not quantized."""
    if tensor.quantization is None or not tensor.is_quantized:
        return None
    scales, zero_points, _ = tensor.quantization
    grid = Grid(scales[0], sum(zero_points[:1]), tensor.type)
    low, high = grid.limits
    if len(scales) > 1 or not (0 < grid.scale < math.inf and low <= grid.zero_point <= high):
        raise ValueError(f"{tensor.name!r} needs one positive scale, and a zero point of its type")
    return grid


class _Rewriting:
    """Every tensor keeps its index. One that an operator computes is then the rounded one."""

    def __init__(self, old: Subgraph, given: Iterable[int]) -> None:
        self.old, self.operators = old, list[LiteOperator]()
        self.tensors = [
            replace(x, type="float32", quantization=None)
            if x.value is None and x.is_quantized
            else x
            for x in old.tensors
        ]
        self.makers = {index: op for op in old.operators for index in op.outputs}
        self.rounded: dict[int, int] = {}
        for index in given:
            if self.tensors[index] is not old.tensors[index]:
                self.rounded[index] = self._add(self.tensors[index])
                self._round(index, self.rounded[index], index, end_type=old.tensors[index].type)

    def _add(self, tensor: LiteTensor) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def _grid(self, index: int) -> Grid:
        tensor = self.old.tensors[index]
        if (grid := grid_of(tensor)) is None or grid.dtype == "int16":
            raise ValueError(
                f"only 8-bit layers are supported, but {tensor.name!r} is {tensor.type}"
            )
        return grid.as_type("int8")

    def _round(self, source: int, target: int, like: int, **options: Any) -> None:
        options["grid"] = self._grid(like)
        self.operators.append(LiteOperator("ROUND_TO_GRID", [source], [target], options))

    def add(self, op: LiteOperator) -> None:
        tensors = self.old.tensors
        reads = [tensors[index] for index in op.inputs if index != ABSENT]
        is_computed = any(x.value is None and x.is_quantized for x in reads)
        results = [index for index in op.outputs if tensors[index].is_quantized]
        new = replace(op, inputs=[self.rounded.get(index, index) for index in op.inputs])
        if op.type == "DEQUANTIZE" and is_computed:
            self._round(new.inputs[0], op.outputs[0], op.inputs[0], end_type="float32")
        elif op.type == "CAST" and is_computed and not results:
            self.operators.append(replace(new, type="RAW", options={"grid": grid_of(reads[0])}))
        elif not results or tensors[results[0]].is_variable:
            self.operators.append(new)
        elif op.type == "QUANTIZE":
            is_float = not reads[0].is_quantized
            end_type = "float32" if is_float else self._end_type(results[0])
            self._round(new.inputs[0], results[0], results[0], end_type=end_type)
        else:
            self._check_grids(op)
            stored = self._stored(op, new)
            new = self._as_table(op) or new
            new.outputs = [
                self._add(self.tensors[at]) if at in results else at for at in op.outputs
            ]
            self.operators.append(new)
            for raw, at in zip(new.outputs, op.outputs, strict=True):
                if at in results:
                    self._round(raw, at, at, stored=stored, end_type=self._end_type(at))

    def _end_type(self, index: int) -> str:
        return self.old.tensors[index].type if index in self.old.outputs else ""

    def _check_grids(self, op: LiteOperator) -> None:
        is_kept = op.type in _SAME_GRID and self.old.tensors[op.inputs[0]].value is None
        wanted = self._grid(op.inputs[0]) if is_kept else _FIXED.get(op.type)
        found = self._grid(op.outputs[0])
        if wanted and (wanted[1] != found[1] or abs(wanted.scale / found.scale - 1) > 1e-3):
            raise ValueError(
                f"its result must have the scale and the zero point {wanted[:2]}, not {found[:2]}"
            )

    def _stored(self, op: LiteOperator, new: LiteOperator) -> Stored:
        """Return how an operator's constants are stored. `new` gets its biases as floats."""
        tensors = self.old.tensors
        operands = [tensors[at] for at in op.inputs if at != ABSENT]
        constants = [x for x in operands if x.value is not None and x.is_quantized]
        if op.type == _LSTM:
            return self._lstm(op, new)
        if op.type == "BATCH_MATMUL" and constants and constants[0] is operands[1]:
            is_dense = len(operands[1].shape) == 2 and not op.options["adj_x"]
            if is_dense:
                return Stored(self._weight_scales(operands[1], int(not op.options["adj_y"])))
        is_product = op.type in _PRODUCTS and (constants or len(operands) > 2)
        if not is_product:
            grid = grid_of(constants[0]) if constants and op.type != "EMBEDDING_LOOKUP" else None
            scales = np.array([grid.scale] if grid else [], np.float32)
            return Stored(scales, grid.as_type("int8").zero_point if grid else 0)
        data, slot, axis = _PRODUCTS[op.type]
        weights, input_scale = tensors[op.inputs[1]], self._grid(op.inputs[data]).scale
        scales = self._weight_scales(weights, axis)
        residue = self._bias(op, new, slot, input_scale * scales.astype(np.float64))
        assert weights.quantization is not None
        zero_points = np.subtract(weights.quantization.zero_points, 128 * (weights.type == "uint8"))
        if not zero_points.any():
            return Stored(scales, 0, residue)
        # int8 has no zero point for weights. A channel that no longer fits gets a wider scale.
        rows = np.moveaxis(dequantized(weights), axis, 0).reshape(weights.shape[axis], -1)
        return Stored(np.maximum(scales, least_scales(rows, np.zeros(1), 1)))

    def _weight_scales(self, weights: LiteTensor, axis: int) -> Array:
        if weights.quantization is None or weights.value is None:
            raise ValueError(f"its weights {weights.name!r} must be quantized constants")
        scales, _, along = weights.quantization
        if len(scales) > 1 and (along != axis or len(scales) != weights.shape[axis]):
            raise ValueError(f"{weights.name!r} needs one scale, or one for each output channel")
        return np.array(scales, np.float32)

    def _bias(self, op: LiteOperator, new: LiteOperator, slot: int, steps: Array) -> Array:
        """The runtimes ignore the scale that a file gives a bias."""
        if op.inputs[slot : slot + 1] in ([], [ABSENT]):
            return Stored().residue
        bias = self.old.tensors[op.inputs[slot]]
        if bias.value is None or bias.type != "int32" or len(steps) not in (1, bias.value.size):
            raise ValueError(f"its bias {bias.name!r} must be a constant of int32 for each channel")
        floats, residue = bias_as_floats(bias.value.ravel(), steps)
        new.inputs[slot] = self._add(LiteTensor(bias.name, "float32", floats.shape, floats))
        return residue if residue.any() else Stored().residue

    def _lstm(self, op: LiteOperator, new: LiteOperator) -> Stored:
        tensors = self.old.tensors
        if ABSENT in op.inputs[:9] or {*op.inputs[9:12], *op.inputs[16:18]} != {ABSENT}:
            raise ValueError("in integers it cannot have peepholes, a projection or coupled gates")
        matrices = (
            tensors[op.inputs[first + gate]] for first in (1, 5) for gate in names.LSTM_GATES
        )
        scales = [self._weight_scales(x, -1) for x in matrices]
        step, cell = self._grid(op.inputs[0]).scale, grid_of(tensors[op.inputs[19]])
        if cell is None or cell.dtype != "int16":
            raise ValueError("its cells must be int16")
        residue = [
            self._bias(op, new, 12 + gate, step * scale.astype(np.float64))
            for gate, scale in zip(names.LSTM_GATES, scales, strict=False)
        ]
        residue = np.broadcast_arrays(*residue, tensors[op.inputs[12]].value)[:4]  # type: ignore[arg-type, assignment]
        return Stored(np.array([*scales, [cell.scale]], np.float32), 0, np.array(residue))

    def _as_table(self, op: LiteOperator) -> LiteOperator | None:
        """Find a look-up among 256 values by a byte: ``GATHER(table, CAST(x) + 128)``."""
        tensors = self.old.tensors
        if op.type != "GATHER" or (table := tensors[op.inputs[0]]).value is None:
            return None
        add = self.makers.get(op.inputs[1])
        cast = add and add.type == "ADD" and self.makers.get(add.inputs[0])
        if not (add and cast and cast.type == "CAST" and table.shape == (256,)):
            return None
        x = cast.inputs[0]
        if tensors[x].type != "int8" or np.ravel(tensors[add.inputs[1]].value).tolist() != [128]:  # type: ignore[arg-type]
            return None
        options = {"x": self._grid(x), "y": self._grid(op.inputs[0]), "values": dequantized(table)}
        return LiteOperator("TABLE", [self.rounded.get(x, x)], op.outputs, options)


def _rewritten(subgraph: Subgraph, given: Iterable[int]) -> Subgraph:
    if not any(x.value is None and x.is_quantized for x in subgraph.tensors):
        return subgraph
    rewriting = _Rewriting(subgraph, given)
    for number, op in enumerate(subgraph.operators):
        try:
            with as_value_errors():
                rewriting.add(op)
        except ValueError as error:
            raise ValueError(f"operator {number} ({op.type}): {error}") from None
    return replace(subgraph, tensors=rewriting.tensors, operators=rewriting.operators)


def in_floats(model: LiteModel, main: Subgraph, inputs: Iterable[int]) -> LiteModel:
    """Return the model with a part of its first subgraph, which takes and gives floats."""
    others = model.subgraphs[1:] if any(op.type == "WHILE" for op in main.operators) else []
    subgraphs = [_rewritten(main, inputs), *(_rewritten(x, x.inputs) for x in others)]
    return model._replace(subgraphs=subgraphs)


def _fake_quant(given: Operands) -> Tensor:
    return fake_quant(given.tensor(0), name=f"{given.name}/int8", **given.options)


def _raw(given: Operands) -> Tensor:
    scale, zero_point, _ = given.options["grid"]
    steps = unary.round_half_even(given.tensor(0) / scale) + zero_point
    return logic.cast(steps, given.outputs[0].type, given.name)


def _table(given: Operands) -> Tensor:
    """Build the function that a table is of: one that we know, or else straight lines."""
    x, (before, after, values) = given.tensor(0), given.options.values()
    for function in (gated.gelu, partial(gated.gelu, approximate=True)):
        y = function(x, name=given.name)
        if np.array_equal(after.dequantize(table_of(x, [y.op], before, after)), values):
            return y
    place = arithmetic.clip_by_value(x / before.scale + (before.zero_point + 128), 0, 255)
    index = logic.cast(place, "int32")
    parts = values, np.diff(values, append=values[-1])
    start, slope = (slicing.gather(constant(k, x.dtype, given.name, FIXED), index) for k in parts)
    return arithmetic.add(start, (place - logic.cast(index, x.dtype)) * slope, given.name)


BUILDERS: dict[str, Callable[[Operands], Tensor]] = {
    "ROUND_TO_GRID": _fake_quant,
    "RAW": _raw,
    "TABLE": _table,
}
"""For the operators that `in_floats` adds."""
