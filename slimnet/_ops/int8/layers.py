"""The layers of an integer network, as plain data. Each `compute` is the layer's definition.

An integer network is an ordinary graph with three kinds of op:

- ``_Int8``, whose attribute ``layer`` is one of the classes below or an `Lstm`. An operand is a
  tensor of int8, which may be a ``Const``; weights are part of the layer. ``_OpenInt8`` stands
  in for one whose size is open.
- Ordinary ops that only pick or move int8 values, such as ``Reshape``, ``ConcatV2``, ``PadV2``,
  ``GatherV2`` and ``Maximum``. Their operands and their results are on one grid.
- Ordinary ops on sizes and indices, and on floats before a `Quantize` or after a `Dequantize`.

Images have their channels last, and weights their output channels first. Most layers end in
`IntegerLayer.finished`: add the output's zero point, and clamp, which also does any ReLU.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from slimnet._base import dtypes, shapes
from slimnet._base.dtypes import Array, DType
from slimnet._base.shapes import Sizes
from slimnet._base.windows import Padding, Window, slide
from slimnet._cpu.int8.kernels import Clamp, Int8Kernels
from slimnet._cpu.int8.packing import Weights
from slimnet._graph.op_def import REQUIRED, OpDef, Shapes, ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import sliding, sources
from slimnet._ops.int8 import fixed_point
from slimnet._ops.int8.fixed_point import Rescaling
from slimnet._ops.int8.functions import BUILTINS
from slimnet._ops.int8.grid import Grid


@dataclass(frozen=True, eq=False, kw_only=True)
class IntegerLayer:
    """What all layers have.

    Attributes
    ----------
    inputs : tuple of Grid
        One for each operand. Where an operand or the output holds floats, this is the other's.
    output : Grid
    low, high : int
        The clamp, on the output's grid.
    """

    inputs: tuple[Grid, ...]
    output: Grid
    low: int = -128
    high: int = 127

    @property
    def outputs(self) -> tuple[Grid, ...]:
        return (self.output,)

    def output_types(self) -> list[str]:
        return [grid.dtype for grid in self.outputs]

    def infer(self, *sizes: Sizes) -> Shapes:
        """Return the shape of each output. By default the operands are broadcast."""
        return [shapes.broadcast(sizes[0], sizes[-1])]

    def compute(self, *arrays: Array) -> Any:
        raise NotImplementedError

    def bind(self, kernels: Int8Kernels, outputs: list[Array], inputs: list[Array]) -> Any:
        """Return the native step that does what `compute` does, or None."""
        raise NotImplementedError

    @property
    def clamp(self) -> Clamp:
        return Clamp(self.output.zero_point, self.low, self.high)

    @property
    def zero_points(self) -> list[int]:
        return [grid.zero_point for grid in self.inputs]

    def centred(self, *arrays: Array) -> list[Array]:
        """Return the operands as int64, less their zero points."""
        return [
            x.astype(np.int64) - y.zero_point for x, y in zip(arrays, self.inputs, strict=False)
        ]

    def finished(self, steps: Any) -> Array:
        return np.asarray(np.clip(steps + self.output.zero_point, self.low, self.high), np.int8)

    def apply(self, *operands: Tensor, name: str | None = None) -> Tensor:
        """Add the layer to a graph, and return its first output."""
        return Int8.apply(*operands, name=name, layer=self)


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantize(IntegerLayer):
    """From floats, by `Grid.quantize`. `end_type` is as for `FakeQuant`."""

    end_type: str = ""

    def compute(self, *arrays: Array) -> Any:
        if np.isnan(arrays[0]).any():
            raise ValueError("it holds NaN, for which there is no integer")
        return self.output.quantize(arrays[0])

    def bind(self, kernels: Int8Kernels, outputs: list[Array], inputs: list[Array]) -> Any:
        return kernels.quantize(outputs[0], inputs[0], *self.output[:2])


@dataclass(frozen=True, eq=False, kw_only=True)
class Dequantize(IntegerLayer):
    """To float32, by `Grid.dequantize`."""

    end_type: str = ""

    def output_types(self) -> list[str]:
        return ["float32"]

    def compute(self, *arrays: Array) -> Any:
        return self.inputs[0].dequantize(arrays[0])

    def bind(self, kernels: Int8Kernels, outputs: list[Array], inputs: list[Array]) -> Any:
        return kernels.dequantize(outputs[0], inputs[0], *self.output[:2])


@dataclass(frozen=True, eq=False, kw_only=True)
class Table(IntegerLayer):
    """Any function of one byte: an activation, a change of grid, or one from uint8 or to it.

    Attributes
    ----------
    table : array
        The 256 results, from that of the least input to that of the greatest.
    function : str or None
        A key of `BUILTINS`, if the table is what that gives with `alpha`, clamped.
    """

    table: Array
    function: str | None = None
    alpha: float = 0.0

    @classmethod
    def of(cls, function: str, x: Grid, y: Grid, alpha: float = 0.0, **clamp: int) -> Table:
        """Tabulate one of `BUILTINS`."""
        low, high = (dict(zip(("low", "high"), y.limits, strict=True)) | clamp).values()
        steps = BUILTINS[function](np.arange(256) + x.limits[0] - x.zero_point, x, y, alpha)
        table = np.clip(steps + y.zero_point, low, high).astype(y.dtype)
        return cls(
            inputs=(x,), output=y, low=low, high=high, table=table, function=function, alpha=alpha
        )

    def compute(self, *arrays: Array) -> Any:
        return self.table[arrays[0].astype(np.intp) - self.inputs[0].limits[0]]

    def bind(self, kernels: Int8Kernels, outputs: list[Array], inputs: list[Array]) -> Any:
        return kernels.look_up(outputs[0], inputs[0], self.table)


class Sliding(NamedTuple):
    """How a window moves down the rows and across the columns."""

    taps: tuple[int, int]
    strides: tuple[int, int] = (1, 1)
    dilations: tuple[int, int] = (1, 1)
    paddings: tuple[Padding, Padding] = ("VALID", "VALID")

    def over(self, image: Any) -> Window:
        """Return its walks over images of a shape. An open size has None for its walk."""
        pairs = zip(image[1:3], zip(*self, strict=True), strict=True)
        rows, columns = (size and slide(size, *setting) for size, setting in pairs)
        return rows, columns

    def output_pixels(self, image: Sizes) -> Sizes:
        return image[0], *(walk.steps if walk else None for walk in self.over(image))


@dataclass(frozen=True, eq=False, kw_only=True)
class Product(IntegerLayer):
    """``finished(rescaling(bias + sum of (x - zero point) * weights))``. Padding adds nothing.

    Attributes
    ----------
    weights : array of int8
    weight_scales : array of float32
        One for each output channel, or one for all. Their zero point is 0.
    bias : array of int32
        In steps of the input's scale times the weights'.
    name : str
        That of the weights.
    """

    name: str = ""
    weights: Array
    weight_scales: Array
    bias: Array

    @cached_property
    def rescaling(self) -> Rescaling:
        """One for each output channel."""
        # The runtimes take the product of a dense layer's two single scales in float32.
        is_single = isinstance(self, Dense) and len(self.weight_scales) == 1
        product = self.weight_scales.astype("f" if is_single else "d") * self.inputs[0].scale
        return Rescaling.of(
            np.broadcast_to(product.astype("d") / self.output.scale, self.bias.shape)
        )

    @cached_property
    def for_kernels(self) -> Weights:
        values = self.weights[:, None, None] if self.weights.ndim == 2 else self.weights
        return Weights(values, self.bias, *self.rescaling, self.inputs[0].zero_point, {})

    def sums(self, x: Array) -> Array:
        """Return the sums of products, from floats. In float64 they are exact."""
        raise NotImplementedError

    def compute(self, *arrays: Array) -> Any:
        sums = self.sums(self.centred(*arrays)[0].astype(np.float64))
        return self.finished(self.rescaling(sums.astype(np.int64) + self.bias))


@dataclass(frozen=True, eq=False, kw_only=True)
class Dense(Product):
    """Along the last axis. The weights are [outputs, inputs]."""

    def infer(self, *sizes: Sizes) -> Shapes:
        return [(*sizes[0][:-1], len(self.bias))]

    def sums(self, x: Array) -> Array:
        return np.asarray(x @ self.weights.T)

    def bind(self, kernels: Int8Kernels, outputs: list[Array], inputs: list[Array]) -> Any:
        return kernels.dense(outputs[0], inputs[0], self.for_kernels, self.clamp)


@dataclass(frozen=True, eq=False, kw_only=True)
class Convolution(Product):
    """The weights are [outputs, rows, columns, inputs / groups].

    A depthwise one has as many `groups` as inputs, and one on sequences has images of one row.
    """

    window: Sliding
    groups: int = 1

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.weights.shape[3] == 1

    def infer(self, *sizes: Sizes) -> Shapes:
        return [(*self.window.output_pixels(sizes[0]), len(self.bias))]

    def sums(self, x: Array) -> Array:
        sizes: Any = self.window.output_pixels(x.shape)
        by_group = self.weights.reshape(self.groups, -1, *self.weights.shape[1:]).astype(x.dtype)
        x = x.reshape(*x.shape[:3], self.groups, self.weights.shape[3])
        sums = np.zeros((*sizes, *by_group.shape[:2]), x.dtype)
        for (row, column), outputs, pixels in sliding.taps(self.window.over(x.shape)):
            tap = by_group[:, :, row, column]
            if self.groups == 1:
                sums[outputs][..., 0, :] += x[pixels][..., 0, :] @ tap[0].T
            else:
                sums[outputs] += np.einsum("nhwgi,goi->nhwgo", x[pixels], tap)
        return sums.reshape(*sizes, len(self.bias))

    def bind(self, kernels: Int8Kernels, outputs: list[Array], inputs: list[Array]) -> Any:
        window = self.window.over(inputs[0].shape)
        return kernels.convolve(outputs[0], inputs[0], self.for_kernels, window, self.clamp)


@dataclass(frozen=True, eq=False, kw_only=True)
class TransposedConvolution(Product):
    """Each input pixel adds to a window of the output, whose rows and columns are `size`.

    The weights are [outputs, rows, columns, inputs].
    """

    window: Sliding
    size: tuple[int, int]

    def infer(self, *sizes: Sizes) -> Shapes:
        return [(sizes[0][0], *self.size, len(self.bias))]

    def sums(self, x: Array) -> Array:
        sums = np.zeros((len(x), *self.size, len(self.bias)), x.dtype)
        for (row, column), inputs, pixels in sliding.taps(self.window.over(sums.shape)):
            sums[pixels] += x[inputs] @ self.weights[:, row, column].T
        return sums

    def bind(self, kernels: Int8Kernels, outputs: list[Array], inputs: list[Array]) -> Any:
        window = self.window.over(outputs[0].shape)
        return kernels.convolve(outputs[0], inputs[0], self.for_kernels, window, self.clamp, True)


@dataclass(frozen=True, eq=False, kw_only=True)
class MatrixProduct(IntegerLayer):
    """Of two stacks of matrices, of which those that are `transposed` are turned first."""

    transposed: tuple[bool, bool] = (False, False)

    @cached_property
    def rescaling(self) -> Rescaling:
        a, b = (np.float32(x.scale) for x in self.inputs)
        return Rescaling.of(float(a * b) / self.output.scale)

    def infer(self, *sizes: Sizes) -> Shapes:
        (a, b), (turns_a, turns_b) = sizes, self.transposed
        return [(*shapes.broadcast(a[:-2], b[:-2]), a[turns_a - 2], b[-1 - turns_b])]  # type: ignore[misc]

    def compute(self, *arrays: Array) -> Any:
        pairs = zip(self.centred(*arrays), self.transposed, strict=True)
        a, b = ((x.swapaxes(-1, -2) if turns else x).astype(float) for x, turns in pairs)
        return self.finished(self.rescaling(a @ b))

    def bind(self, kernels: Int8Kernels, outputs: list[Array], inputs: list[Array]) -> Any:
        a, b = inputs
        return kernels.matrix_product(
            outputs[0], a, b, self.transposed, self.zero_points, self.rescaling, self.clamp
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Add(IntegerLayer):
    """``a + b``, ``a - b`` or ``(a - b) ** 2``, broadcast.

    Each operand is centred, shifted left by `n_bits`, and brought to a common scale by its
    `rescalings`. The last of those takes the result to the output's.
    """

    kind: Literal["AddV2", "Sub", "SquaredDifference"] = "AddV2"

    @property
    def n_bits(self) -> int:
        return 7 if self.kind == "SquaredDifference" else 20

    @cached_property
    def rescalings(self) -> list[Rescaling]:
        common = 2 * max(x.scale for x in self.inputs)
        step = (common / 2**self.n_bits) ** (1 + (self.kind == "SquaredDifference"))
        factors = *(x.scale / common for x in self.inputs), step / self.output.scale
        return list(map(Rescaling.of, factors))

    def compute(self, *arrays: Array) -> Any:
        pairs = zip(self.rescalings, self.centred(*arrays), strict=False)
        a, b = (rescaling(x << self.n_bits) for rescaling, x in pairs)
        total = a + b if self.kind == "AddV2" else a - b if self.kind == "Sub" else (a - b) ** 2
        return self.finished(self.rescalings[2](total))

    def bind(self, kernels: Int8Kernels, outputs: list[Array], inputs: list[Array]) -> Any:
        # The kernel's first operand is the one with the greater scale.
        is_swapped = self.inputs[0].scale < self.inputs[1].scale
        order = -1 if is_swapped else 1
        (a, b), zero_points = inputs[::order], self.zero_points[::order]
        function = "SubFrom" if is_swapped and self.kind == "Sub" else self.kind
        rescalings = self.rescalings[not is_swapped], self.rescalings[2]
        return kernels.pairwise(function, outputs[0], a, b, zero_points, rescalings, self.clamp)


@dataclass(frozen=True, eq=False, kw_only=True)
class Multiply(IntegerLayer):
    """``a * b``, broadcast."""

    @cached_property
    def rescaling(self) -> Rescaling:
        return Rescaling.of(self.inputs[0].scale * self.inputs[1].scale / self.output.scale)

    def compute(self, *arrays: Array) -> Any:
        a, b = self.centred(*arrays)
        return self.finished(self.rescaling(a * b))

    def bind(self, kernels: Int8Kernels, outputs: list[Array], inputs: list[Array]) -> Any:
        (a, b), rescalings = inputs, [self.rescaling] * 2
        return kernels.pairwise("Mul", outputs[0], a, b, self.zero_points, rescalings, self.clamp)


@dataclass(frozen=True, eq=False, kw_only=True)
class Prelu(Multiply):
    """`a` where that is not negative, and otherwise ``a * b``."""

    @cached_property
    def positive_rescaling(self) -> Rescaling:
        return Rescaling.of(self.inputs[0].scale / self.output.scale)

    def compute(self, *arrays: Array) -> Any:
        a, b = self.centred(*arrays)
        return self.finished(np.where(a >= 0, self.positive_rescaling(a), self.rescaling(a * b)))

    def bind(self, kernels: Int8Kernels, outputs: list[Array], inputs: list[Array]) -> Any:
        (a, b), rescalings = inputs, (self.positive_rescaling, self.rescaling)
        return kernels.pairwise("Prelu", outputs[0], a, b, self.zero_points, rescalings, self.clamp)


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool(IntegerLayer):
    """The greatest or the mean of each window's pixels, on the input's grid. Padding is left out.

    The mean is that of the raw integers, and its ties go away from zero.
    """

    window: Sliding
    is_mean: bool

    def infer(self, *sizes: Sizes) -> Shapes:
        return [(*self.window.output_pixels(sizes[0]), sizes[0][3])]

    def compute(self, *arrays: Array) -> Any:
        (x,), combine = arrays, np.add if self.is_mean else np.maximum
        sizes: Any = self.infer(x.shape)[0]
        result, counts = np.full(sizes, 0 if self.is_mean else -128), np.zeros((1, *sizes[1:3], 1))
        for _, outputs, pixels in sliding.taps(self.window.over(x.shape)):
            result[outputs] = combine(result[outputs], x[pixels])
            counts[outputs] += 1
        if self.is_mean:
            result = np.sign(result) * ((np.abs(result) + counts // 2) // counts)
        return np.clip(result, self.low, self.high)

    def bind(self, kernels: Int8Kernels, outputs: list[Array], inputs: list[Array]) -> Any:
        window = self.window.over(inputs[0].shape)
        return kernels.pool(outputs[0], inputs[0], window, self.is_mean, self.clamp)


@dataclass(frozen=True, eq=False, kw_only=True)
class Sum(IntegerLayer):
    """The sum or the mean of centred values over some axes, which count from the first."""

    axes: tuple[int, ...]
    keeps_axes: bool
    is_mean: bool

    def rescaling(self, sizes: Sequence[int]) -> Rescaling:
        """Return the factor of the sums over an input of this shape."""
        whole = Rescaling.of(self.inputs[0].scale / self.output.scale)
        count = math.prod(sizes[axis] for axis in self.axes)
        return whole.divided(max(count, 1)) if self.is_mean else whole

    def infer(self, *sizes: Sizes) -> Shapes:
        kept = ((at, n) for at, n in enumerate(sizes[0]) if self.keeps_axes or at not in self.axes)
        return [tuple(1 if at in self.axes else n for at, n in kept)]

    def compute(self, *arrays: Array) -> Any:
        sums = self.centred(*arrays)[0].sum(self.axes, keepdims=self.keeps_axes)
        return self.finished(self.rescaling(arrays[0].shape)(sums))

    def bind(self, kernels: Int8Kernels, outputs: list[Array], inputs: list[Array]) -> Any:
        (x,), (zero_point,) = inputs, self.zero_points
        return kernels.sum(
            outputs[0], x, self.axes, zero_point, self.rescaling(x.shape), self.clamp
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Softmax(IntegerLayer):
    """Of ``beta * x`` along the last axis. The output's grid is `PROBABILITIES`."""

    beta: float = 1.0

    @property
    def rescaling(self) -> Rescaling:
        """From a difference of two inputs to Q5."""
        return Rescaling.of(self.beta * self.inputs[0].scale * 2**26)

    @property
    def radius(self) -> int:
        """How far below the greatest input of a row another can be, and still count."""
        return int(min(31 * 2.0 ** (26 - self.rescaling.shift), 255))

    @cached_property
    def exponentials(self) -> Array:
        """In Q0, for each distance from 0 to 255 below the greatest input of a row."""
        rescaling, distances = self.rescaling, np.arange(256)
        is_near = distances <= self.radius
        return np.asarray(fixed_point.exp_of_negative(rescaling(-distances * is_near), 5) * is_near)

    def compute(self, *arrays: Array) -> Any:
        x = arrays[0].astype(np.intp)
        terms = self.exponentials[x.max(-1, keepdims=True, initial=-128) - x]
        total = np.maximum(fixed_point.halved(terms, 12).sum(-1, keepdims=True), 1)
        n_bits = fixed_point.bit_length(total)
        share = fixed_point.reciprocal((total << 32 >> n_bits) - 2**31)
        return self.finished(fixed_point.halved(fixed_point.times(share, terms), n_bits + 3))

    def bind(self, kernels: Int8Kernels, outputs: list[Array], inputs: list[Array]) -> Any:
        return kernels.softmax(outputs[0], inputs[0], self.exponentials)


@dataclass(frozen=True, eq=False, kw_only=True)
class ResizeBilinear(IntegerLayer):
    """To `size` rows and columns, on the input's grid. Positions are in 1024ths of a pixel."""

    size: tuple[int, int]
    align_corners: bool = False
    half_pixel_centers: bool = False

    def taps(self, n_inputs: int, n_outputs: int) -> tuple[Array, Array, Array]:
        """Return each output's two pixels along an axis, and the second's weight out of 1024."""
        spans = self.align_corners and n_outputs > 1
        step = (1024 * (n_inputs - spans) + (n_outputs - spans) // 2) // (n_outputs - spans)
        places = np.arange(n_outputs) * step + self.half_pixel_centers * (step // 2 - 512)
        first = np.clip(places // 1024, 0, n_inputs - 1)
        return first, np.minimum((places + 1023) // 1024, n_inputs - 1), places - 1024 * first

    def infer(self, *sizes: Sizes) -> Shapes:
        return [(sizes[0][0], *self.size, sizes[0][3])]

    def compute(self, *arrays: Array) -> Any:
        x = arrays[0].astype(np.int64)
        for axis, size in enumerate(self.size, 1):
            first, second, weights = self.taps(x.shape[axis], size)
            weights = weights.reshape(-1, *[1] * (3 - axis))
            x = x.take(first, axis) * (1024 - weights) + x.take(second, axis) * weights
        return fixed_point.halved(x, 20)

    def bind(self, kernels: Int8Kernels, outputs: list[Array], inputs: list[Array]) -> Any:
        rows, columns = map(self.taps, inputs[0].shape[1:3], self.size)
        return kernels.resize(outputs[0], inputs[0], rows, columns)


class Int8(OpDef, type_name="_Int8"):
    """Applies an `IntegerLayer`. It is in no file of ours, which hold `FakeQuant` instead."""

    inputs = "operands:any*"
    attrs = {"layer": REQUIRED}

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return list(map(dtypes.as_dtype, op.attrs["layer"].output_types()))

    def infer(self, op: Operation) -> Shapes:
        return op.attrs["layer"].infer(*map(ranked, op.inputs))  # type: ignore[no-any-return]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return op.attrs["layer"].compute(*arrays)

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        """Make one table of a function of one tensor that takes several layers, as swish does."""
        layer, varying = op.attrs["layer"], [x for x in op.inputs if x.op.type != "Const"]
        if not isinstance(layer, Table | Add | Multiply) or not varying:
            return None
        source = _behind_table(varying[0])
        is_function = all(_behind_table(x) is source for x in varying) and all(
            x.sizes == op.outputs[0].sizes if x in varying else x.shape.num_elements() == 1
            for x in op.inputs
        )
        if op.inputs == [source] or not is_function or source.dtype is not dtypes.int8:
            return None
        each, operands = np.arange(-128, 128, dtype=np.int8), []
        for x in op.inputs:
            earlier = layer_of(x.op).table if x is not source and x in varying else each
            operands.append(earlier if x in varying else x.op.attrs["value"].ravel())
        table = Table(inputs=(Grid(1.0, 0),), output=layer.output, table=layer.compute(*operands))
        return [table.apply(source, name=op.name)]

    def bind(self, kernels: Any, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        if not all(array.size for array in (*inputs, *outputs)):
            return None
        return op.attrs["layer"].bind(Int8Kernels(kernels.threads), outputs, inputs)

    def fused_stages(self, op: Operation) -> list[str]:
        return [type(op.attrs["layer"]).__name__]


class OpenInt8(OpDef, type_name="_OpenInt8"):
    """Applies a layer whose `size` is open. In a plan, an `Int8` takes its place."""

    inputs = "x:any size:any"
    attrs = {"layer": REQUIRED}

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[0].dtype]

    def _layer(self, op: Operation) -> Any:
        return replace(op.attrs["layer"], size=tuple(sources.sizes_from(op.inputs[1]) or ()))

    def infer(self, op: Operation) -> Shapes:
        return self._layer(op).infer(ranked(op.inputs[0]))  # type: ignore[no-any-return]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        return [self._layer(op).apply(op.inputs[0], name=op.name)]


def _behind_table(x: Tensor) -> Tensor:
    return x.op.inputs[0] if isinstance(layer_of(x.op), Table) else x


def layer_of(op: Operation) -> Any:
    """Return an op's `IntegerLayer`, or None if it is an ordinary op."""
    return op.attrs["layer"] if op.type == Int8.type else None
